// One cap over the pools of several heaps, and how memory passes from one of those to another.
// The heaps share its lock, which guards it.
#pragma once

#include <vector>

#include "engine/gil.h"
#include "engine/ledger/counts.h"

namespace holopool {

class Heap;
class Subheap;
struct Need;

class SharedCap {
 public:
  SharedCap(size_t limit, bool counts_host_memory) : counts_host_memory_(counts_host_memory) {
    totals.limit = limit;
  }
  bool counts(Kind kind) const {
    return counts_host_memory_ || kind == Kind::device || kind == Kind::managed;
  }

  // A surplus is what a pool has beyond the most that it has had in use. Taking only that settles:
  // its owner will not have to take it back.
  enum class Take { surplus, anything };
  // Gives `pool` a slab, or the room for one, from the others. False if they cannot spare enough.
  [[gnu::noinline]] bool make_room(Subheap& subheap, const Need& need, Take take, HeapLock& lock);
  // Whether requests of these sizes would all succeed, once pending work has finished.
  bool has_room_for(const std::vector<size_t>& sizes) const;
  Snapshot snapshot() const;  // of all its pools, as one

  HeapMutex lock;
  Totals totals;
  std::vector<Subheap*> subheaps;
  std::vector<Heap*> heaps;
  bool has_moved_memory = false;  // since their traces were last told

 private:
  const bool counts_host_memory_;
};

}  // namespace holopool
