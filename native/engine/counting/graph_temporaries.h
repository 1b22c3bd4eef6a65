// Keeps CuPy's arrays from a graph capture live in the trace, until their graph has gone.
//
// CuPy's own pool reuses such memory as soon as the app drops it. Under a budget we serve those
// arrays, and keep them for the graph (see ordering/graphs.h). `tune` must allow for that, although
// CuPy's pool is in charge while it measures. The GIL guards this class.
#pragma once

#include "counted_memory.h"
#include "engine/ordering/graphs.h"

namespace holopool {

class GraphTemporaries {
 public:
  // Call it just before the allocation is counted. `stream` is CuPy's current one.
  void allocating(const CountedAllocation& allocation, void* stream) noexcept;
  // Call it just before the free is counted, which then does nothing for a graph's array.
  void freeing(uintptr_t address) noexcept;
  // For the end of a run. CUDA reports a graph's end some time after the app has destroyed it, so
  // in a short run the temporaries pile up as a leak would. This waits a moment for those graphs,
  // and if they go, their temporaries do not count towards any operator's growth.
  void settle() noexcept;

 private:
  void release_those_of_ended_graphs();

  std::map<uintptr_t, std::shared_ptr<Graph>> live_;  // by address
  // By graph, and then by size: the made-up addresses under which dropped arrays stay counted.
  std::map<std::shared_ptr<Graph>, std::multimap<size_t, uintptr_t>> dropped_;
  int64_t oldest_since_ = 0;  // when `dropped_` was last empty, or lost a graph
  uintptr_t next_address_ = uintptr_t{1} << 63;
};

}  // namespace holopool
