// A heap's memory of one kind on one device, and the policy for it: which block fits a request,
// when to grow, and what to give back.
//
// Growing costs a system call and stays, while waiting stalls a stream or the host. So
// `find_or_grow` tries the cheapest options first. The subheap's Cache says which freed blocks are
// safe, and its SlabBudget what the caps allow. A subheap never sleeps: with no block to give it
// says why, and heap/block_search.h decides what to do. The heap's lock guards it.
#pragma once

#include "cache.h"
#include "slab_budget.h"

namespace holopool {

// Why a subheap gave no block.
enum class Shortage {
  backlog,        // this requester is too far ahead of the GPU to be given more
  releasing,      // the room is still taken by slabs on their way back to the source
  late_releases,  // the request should first wait for Holoscan's late releases
  room,           // the caps leave no room
  source,         // the device or the OS has no memory
};

class Subheap {
 public:
  Subheap(const SubheapConfig& config, int device, Ledger& ledger, const TotalCap& heap_cap,
          SharedCap* shared, Ordering& ordering)
      : config(config),
        device(device),
        ordering(ordering),
        counts(ledger.open_account(config.kind, shared ? &shared->totals : nullptr)),
        budget(this->config, device, ledger, counts, heap_cap, shared),
        cache(config.kind, std::min(config.limit, heap_cap.limit) < kUnlimited, counts, ordering) {}

  // Returns a block that is no longer in the cache, or null with the reason in `shortage`.
  Block* take(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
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

  // Gives back memory that has been idle since `cutoff`. It keeps `idle_kept` idle bytes, and at
  // least `floor` reserved bytes. Returns whether it did anything.
  bool trim(size_t idle_kept, size_t floor, int64_t cutoff, HeapLock& lock,
            Effort effort = Effort::all);
  // The idle memory that there will be once pending work has finished: the longest contiguous
  // stretch, and the bytes that could go back to the source.
  struct Survey {
    size_t largest_stretch, releasable;
  };
  Survey survey();
  size_t largest_possible(size_t room_elsewhere, bool direct);
  bool has_at_hand(size_t size) const;
  // Whether requests of these sizes would all succeed, in any order. When in doubt it says no.
  bool has_room_for(std::vector<size_t> sizes);
  void validate();  // for tests: throws if the counts and the blocks disagree

  SubheapConfig config;  // only its sizes change
  const int device;
  Ordering& ordering;
  Account& counts;
  SlabBudget budget;
  Cache cache;
  size_t may_release_late = 0;  // how many of its live blocks Holoscan may free late

 private:
  // With no overdraft, whatever fits in the slabs fits under the limit.
  bool admits(size_t size) const {
    return !budget.overdraft() || counts.held.now + size <= config.limit;
  }

  Block* take_cached(const BlockNeed& need) {
    const size_t size = block_size_for(need.size);
    return need.direct ? nullptr : cache.take(size, need, admits(size));
  }
  [[gnu::noinline]] Block* take_slowly(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* find_or_grow(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* take_same_size(const BlockNeed& need, Cache::Backlog& backlog, Shortage& shortage);
  Block* take_reserved_memory(const BlockNeed& need, const Cache::Backlog& backlog,
                              Shortage& shortage);
  Block* take_instead_of_growing(const BlockNeed& need);
  Block* take_after_stream_wait(const BlockNeed& need, Shortage& shortage);
  Block* take_similar(const BlockNeed& need);
  Block* take_by_evicting(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* trade_free_space_for_a_slab(const BlockNeed& need, size_t under_limit, HeapLock& lock,
                                     Shortage& shortage);
  Block* carve(Block* free, size_t size);
  Block* carve_best(size_t size, size_t largest_slab) {
    return carve(budget.arena.best_fit(size, largest_slab), size);
  }
  Block& adopt(Block& free, size_t size);
  Block* grow(const BlockNeed& need, size_t room, HeapLock& lock, Shortage& shortage);
  size_t small_slab_size(size_t size) const;
  size_t headroom_for(size_t size) const;
  void shed_outgrown_slabs(size_t size, HeapLock& lock);
  bool is_crowded() const;
  size_t tolerable_waste(size_t size) const;
  size_t largest_slab_for(size_t size) const;

  template <typename Visit>
  void for_each_idle_stretch(Visit visit);

  void discard(Block& block);
  [[gnu::noinline]] void release_direct(Block& block, HeapLock& lock);

  FlatMap<Block> blocks_by_address_;
  // For `shed_outgrown_slabs`: the number of recent trades, and the bytes needed at the first of
  // them.
  size_t trades_ = 0, traded_at_ = 0;
};

}  // namespace holopool
