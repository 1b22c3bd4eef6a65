// Which block serves a request, for one kind of memory on one device: what fits, when to grow, and
// what to give back. Its cache says what is safe. It never sleeps, and the heap's lock guards it.
#pragma once

#include "cache.h"
#include "slab_budget.h"

namespace holopool {

enum class Shortage {
  backlog,    // this requester is too far ahead of the GPU to be given more
  releasing,  // its room is still taken by slabs on their way back to the source
  hesitant,   // it was told to take no more yet
  room,       // the caps leave none
  source,     // the device or the OS has none
};

class Subheap {
 public:
  Subheap(const SubheapConfig& config, int device, Totals& totals, SharedCap* shared,
          Ordering& ordering)
      : config(config),
        device(device),
        ordering(ordering),
        budget(this->config, device, counts, totals, shared),
        cache(config.kind, std::min(config.limit, totals.limit) < kUnlimited, counts, ordering) {}

  // A block in no list, or null with the reason in `shortage`.
  Block* take(const Need& need, HeapLock& lock, Shortage& shortage) {
    if (Block* block = take_cached(need)) return block;
    return take_slowly(need, lock, shortage);
  }

  // Takes back a block whose marks and fence are in place.
  void put(Block& block, HeapLock& lock);

  size_t largest_request() const { return config.block_size ? config.block_size : config.limit; }
  bool exceeds_source(size_t size) const { return size > budget.source->memory_info().total; }
  Block* at(uintptr_t address) const { return blocks_by_address_.find(address); }
  size_t block_size_for(size_t size) const {
    return round_up(config.block_size ? config.block_size : size, kAlignment);
  }

  // Merges the finished blocks that have been idle since `cutoff` into free space.
  // Returns whether there were any.
  bool coalesce(int64_t cutoff = INT64_MAX, Effort effort = Effort::all);

  // Gives back memory idle since `cutoff`, beyond `idle_kept` and not below `floor` reserved.
  // Returns whether it did anything.
  bool trim(size_t idle_kept, size_t floor, int64_t cutoff, HeapLock& lock,
            Effort effort = Effort::all);
  // What there will be once pending work has finished.
  struct Survey {
    size_t largest_run, releasable;
  };
  Survey survey();
  size_t largest_possible(size_t room_elsewhere, bool direct);
  bool has_at_hand(size_t size) const;
  // Whether requests of these sizes would all succeed, in any order. It errs towards no.
  bool has_room_for(std::vector<size_t> sizes);
  void validate();

  SubheapConfig config;  // only its sizes change
  const int device;
  Ordering& ordering;
  Counts counts;
  SlabBudget budget;
  Cache cache;
  size_t may_release_late = 0;  // of its live blocks

 private:
  // With no overdraft, whatever fits in the slabs fits under the limit.
  bool admits(size_t size) const {
    return !budget.overdraft() || counts.held.now + size <= config.limit;
  }

  Block* take_cached(const Need& need) {
    const size_t size = block_size_for(need.size);
    return need.direct ? nullptr : cache.take(size, need, admits(size));
  }
  [[gnu::noinline]] Block* take_slowly(const Need& need, HeapLock& lock, Shortage& shortage);
  Block* find_or_grow(const Need& need, HeapLock& lock, Shortage& shortage);
  Block* take_similar(const Need& need);
  Block* take_by_evicting(const Need& need, HeapLock& lock, Shortage& shortage);
  Block* carve(Block* free, size_t size);
  Block* carve_best(size_t size, size_t largest_slab) {
    return carve(budget.arena.best_fit(size, largest_slab), size);
  }
  Block& adopt(Block& free, size_t size);
  Block* grow(const Need& need, size_t room, HeapLock& lock, Shortage& shortage);
  void shed_outgrown_slabs(size_t size, HeapLock& lock);
  bool is_crowded() const;
  size_t tolerable_waste(size_t size) const;
  size_t largest_slab_for(size_t size) const;

  template <typename Visit>
  void for_each_idle_run(Visit visit);

  void discard(Block& block);
  [[gnu::noinline]] void release_direct(Block& block, HeapLock& lock);

  FlatMap<Block> blocks_by_address_;
  size_t trades_ = 0, traded_at_ = 0;  // of outgrown slabs, and the need at the first of those
};

}  // namespace holopool
