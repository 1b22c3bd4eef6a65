// A subheap's slabs: this class takes them from the source within the caps, and gives them back.
//
// Up to three caps apply: the subheap's own, its heap's, and a shared one. They bound the reserved
// bytes together with the slabs that are still on their way back. Reserved bytes are those in slabs
// and the spare ones, which a CUDA memory pool keeps after we free them. The heap's lock guards
// this class.
#pragma once

#include "arena.h"
#include "engine/gil.h"
#include "engine/ledger/ledger.h"
#include "releaser.h"
#include "shared_cap.h"

namespace holopool {

struct SubheapConfig {
  Kind kind = Kind::system;
  SourceOptions source;
  size_t initial = 0, limit = kUnlimited, release_threshold = 0;
  double release_delay = 10;  // seconds
  size_t block_size = 0;      // if set, every request takes a block of this size
  bool fixed = false;         // the initial memory is all there is, and it is kept
  bool direct = false;        // nothing is cached
  size_t alignment = kAlignment;
};

class SlabBudget {
 public:
  SlabBudget(const SubheapConfig& config, int device, Ledger& ledger, Account& counts,
             const TotalCap& heap_cap, SharedCap* shared)
      : shared(shared),
        arena(config.alignment),
        source(make_source(config.source, device)),
        releaser(std::make_shared<Releaser>(source, heap_cap.releasing)),
        config_(config),
        ledger_(ledger),
        counts_(counts),
        heap_cap_(heap_cap) {}

  // The largest slab that the caps allow now.
  size_t room() const { return spare_ + std::min(own_room(), total_room()); }
  // As `room`, but the slabs that are on their way back to the source still count.
  size_t room_at_once() const;
  size_t own_room() const { return config_.limit - counts_.reserved.now; }
  size_t heap_room() const { return heap_cap_.limit - ledger_.totals().reserved.now; }
  size_t shared_room() const {
    return shared ? shared->cap.limit - shared->totals.reserved.now : kUnlimited;
  }
  size_t total_room() const { return std::min(heap_room(), shared_room()); }
  size_t room_outside_shared_cap() const { return std::min(own_room(), heap_room()); }
  // Whether the tightest cap is one that other subheaps count against too.
  bool is_bound_by_total_cap() const { return total_room() < own_room(); }
  bool is_bound_by_shared_cap() const { return shared_room() < room_outside_shared_cap(); }
  size_t spare() const { return spare_; }
  // The most that it can reserve, unless its rivals give way.
  size_t reach() const { return std::min(config_.limit, counts_.reserved.now + shared_room()); }
  size_t in_slabs() const { return counts_.reserved.now - spare_; }
  size_t driver_reserved() const;
  // A CUDA pool reserves in steps, and keeps each step that any slab lies in. This says whether so
  // many more bytes could take it more than one step past the caps, were they placed badly.
  bool driver_may_pass_the_cap(size_t bytes) const {
    constexpr size_t kStep = 32 << 20;
    const size_t reserve = source->last_known_reserve();
    return reserve && reserve + bytes > std::min(config_.limit, heap_cap_.limit) + kStep;
  }

  // Whether a CUDA pool would have to reserve more, to add a slab of that size.
  bool driver_must_grow_for(size_t bytes) const {
    const size_t reserve = source->last_known_reserve();
    return reserve && in_slabs() + bytes > reserve;
  }

  // Returns the new slab as a free block, or null if the source has no memory.
  Block* add_slab(size_t size, bool for_any_size, HeapLock& lock);
  // Brings reserved memory up to the initial size. False if the source has no memory.
  bool top_up(HeapLock& lock);

  // Gives the source a free block, or up to `wanted` bytes of it where a slab can shrink. Returns
  // the bytes that left the arena. A source that remaps keeps them as spare. If the source's
  // release waits for the device, they go to `releaser`, and the caller must then finish that.
  size_t release(Block& free, size_t wanted, HeapLock& lock);
  size_t releasable(uintptr_t address, size_t size, const Slab& slab) const;
  void drop_spare(size_t size, HeapLock& lock);

  // Hands a whole free slab to another subheap under the same shared cap.
  void pass_slab(Block& free, SlabBudget& to);

  SharedCap* const shared;  // null if no such cap counts this memory
  Arena arena;
  const std::shared_ptr<Source> source;
  const std::shared_ptr<Releaser> releaser;
  int64_t spare_since = 0;

 private:
  struct Range {
    uintptr_t begin, end;
  };
  Range releasable_range(uintptr_t address, size_t size, const Slab& slab) const;

  const SubheapConfig& config_;
  Ledger& ledger_;
  Account& counts_;
  const TotalCap& heap_cap_;
  size_t spare_ = 0;  // reserved, but inside a source that remaps and not in a slab
};

}  // namespace holopool
