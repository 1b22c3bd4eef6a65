// One cap over the subheaps of several heaps, which is what `--budget` sets.
//
// Each heap caches memory, so one heap's idle slabs could starve another. A subheap that the cap
// keeps from growing therefore takes idle memory from the others. To make that safe, all the heaps
// use this class's lock as their own.
#pragma once

#include <vector>

#include "engine/gil.h"
#include "snapshot.h"

namespace holopool {

class Subheap;
struct BlockNeed;
struct HeapParts;

// A cap on the reserved bytes of several subheaps together.
struct TotalCap {
  size_t limit = kUnlimited;
  // Bytes that are no longer reserved, but not yet back with their source. Releasers lower this on
  // their own threads.
  std::shared_ptr<std::atomic<size_t>> releasing = std::make_shared<std::atomic<size_t>>(0);
};

class SharedCap {
 public:
  SharedCap(size_t limit, bool counts_host_memory)
      : cap{limit}, counts_host_memory_(counts_host_memory) {}
  bool counts(Kind kind) const {
    return counts_host_memory_ || kind == Kind::device || kind == Kind::managed;
  }

  // A subheap's surplus is what it has reserved beyond its peak use. Taking only that is stable,
  // since its owner will not have to take it back.
  enum class Take { surplus, anything };
  // Gives the subheap a slab, or the room for one, from the others. Returns false if they cannot
  // spare enough.
  [[gnu::noinline]] bool make_room(Subheap& subheap, const BlockNeed& need, Take take,
                                   HeapLock& lock);
  // Whether requests of these sizes would all succeed, once pending work has finished.
  bool has_room_for(const std::vector<size_t>& sizes) const;
  Snapshot snapshot() const;  // of all its subheaps, summed into one

  HeapMutex lock;
  const TotalCap cap;
  Totals totals;  // the heaps' ledgers keep these up to date
  std::vector<Subheap*> subheaps;
  std::vector<HeapParts*> heaps;
  bool has_moved_memory = false;  // since the heaps last traced their reserved bytes

 private:
  const bool counts_host_memory_;
};

}  // namespace holopool
