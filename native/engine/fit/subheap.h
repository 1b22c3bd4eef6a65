// A heap's memory of one kind on one device, and the policy for it: which block fits a request,
// when to grow, and what to give back.
//
// Growing costs a system call and stays, while waiting stalls a stream or the host. So
// `find_or_grow` tries the cheapest options first. The subheap's Cache says which freed blocks are
// safe, and its SlabBudget what the caps allow. A subheap never sleeps: with no block to give it
// says why, and heap/block_search.h decides what to do. The heap's lock guards it.
#pragma once

#include "cache.h"
#include "recent_sizes.h"
#include "release_delay.h"
#include "slab_budget.h"
#include "waste_limit.h"

namespace holopool {

// Why a subheap gave no block.
enum class Shortage {
  backlog,        // this requester is too far ahead of the GPU to be given more
  releasing,      // the room is still taken by slabs on their way back to the source
  trading,        // outgrown slabs are on their way back, and are worth a moment's wait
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
        cache(config.kind, std::min(config.limit, heap_cap.limit) < kUnlimited, counts, ordering),
        release_delay(config.release_delay) {}

  // Returns a block that is no longer in the cache, or null with the reason in `shortage`.
  Block* take(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
    if (Block* block = take_cached(need)) return block;
    return take_slowly(need, lock, shortage);
  }

  // Takes back a block whose marks and fence are in place.
  void put(Block& block, HeapLock& lock, bool keeps_nothing = false);

  size_t largest_request() const { return config.block_size ? config.block_size : config.limit; }
  // The memory that it can count on. A crowded shared cap leaves it only about what it has needed.
  size_t share_of_the_caps() const {
    return is_crowded() ? std::min(config.limit, counts.in_use.peak) : config.limit;
  }
  bool exceeds_source(size_t size) const { return size > budget.source->memory_info().total; }
  Block* at(uintptr_t address) const { return blocks_by_address_.find(address); }
  size_t block_size_for(size_t size) const {
    return round_up(config.block_size ? config.block_size : size, kAlignment);
  }

  // Merges the finished blocks that have been idle since `cutoff` into free space: all, or those
  // that one partition may use. Returns whether there were any.
  bool coalesce(int64_t cutoff = INT64_MAX, Effort effort = Effort::all,
                std::optional<uint64_t> partition = {});

  // Gives back memory that has been idle since `cutoff`. It keeps `idle_kept` idle bytes, and at
  // least `floor` reserved bytes. Returns whether it did anything.
  bool trim(size_t idle_kept, size_t floor, int64_t cutoff, HeapLock& lock,
            Effort effort = Effort::all);
  // Whether it has reserved more than it would keep for good.
  bool may_have_excess() const {
    return counts.reserved.now > std::max(config.initial, config.release_threshold);
  }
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
  ReleaseDelay release_delay;
  size_t may_release_late = 0;  // how many of its live blocks Holoscan may free late

 private:
  // Finding a block, in subheap.cpp.
  Block* take_cached(const BlockNeed& need) {
    return need.direct ? nullptr : cache.take(block_size_for(need.size), need);
  }
  [[gnu::noinline]] Block* take_slowly(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* find_or_grow(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* take_same_size(const BlockNeed& need, Cache::Backlog& backlog, Shortage& shortage);
  Block* take_reserved_memory(const BlockNeed& need, const Cache::Backlog& backlog,
                              Shortage& shortage);
  Block* take_instead_of_growing(const BlockNeed& need);
  Block* take_after_stream_wait(const BlockNeed& need, Shortage& shortage);
  Block* take_similar(const BlockNeed& need);
  Block* borrow_instead_of_growing(const BlockNeed& need);
  bool may_borrow(const Block& free, const BlockNeed& need) const;
  Block* take_by_evicting(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  void make_free_space_common();
  bool must_not_split_slabs_for(size_t size) const;
  bool should_let_the_driver_place(size_t size) const;
  bool is_crowded() const;
  size_t tolerable_waste(size_t size) const;
  Block* carve_close_fit(const BlockNeed& need);
  Block* carve(Block* free, const BlockNeed& need);
  Block& adopt_for(Block& free, const BlockNeed& need);
  Block& adopt(Block& free, size_t size, uint64_t partition);

  // Growing, in subheap_growth.cpp.
  Block* grow(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* add_slab_for(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  Block* trade_free_space_for_a_slab(const BlockNeed& need, HeapLock& lock, Shortage& shortage);
  bool clear_the_way_in_the_driver(const BlockNeed& need, HeapLock& lock);
  bool is_small(const BlockNeed& need) const;
  size_t slab_size_for(const BlockNeed& need) const;
  size_t small_slab_size(size_t size) const;
  size_t headroom_for(size_t size, uint64_t partition) const;
  bool would_pass(size_t most, size_t growth) const;  // whether the slabs would then exceed `most`
  bool shed_outgrown_slabs(const BlockNeed& need, size_t growth, HeapLock& lock);
  void shed_pinned_space(size_t growth, HeapLock& lock);

  // Idle memory, in subheap_idle.cpp.
  template <typename Visit>
  void for_each_idle_stretch(Visit visit);
  Block& discard(Block& block);
  [[gnu::noinline]] void release_at_once(Block& block, HeapLock& lock);

  FlatMap<Block> blocks_by_address_;
  WasteLimit waste_{config.source.type};
  RecentSizes sizes_carved_;
  size_t last_outgrown_ = 0;  // the size of a slab that was shed for the one about to be added
};

}  // namespace holopool
