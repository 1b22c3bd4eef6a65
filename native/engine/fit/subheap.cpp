// How a subheap finds a block in the memory that it has. Start at `find_or_grow`.
#include "subheap.h"

#include <algorithm>

namespace holopool {
namespace {

// A request may take a slab up to this many times its size. A smaller request would pin the slab,
// and the frame that the slab was made for would need another.
constexpr size_t kLoosestFit = 2, kNegligibleSlab = 1 << 20;
// A request may merge one batch of cached blocks for each so many bytes that it asks for.
constexpr size_t kBytesForABatch = 64 << 10;
// Requests of so small a share of a slab make the subheap grow only by their number, as in a phase
// of small buffers.
constexpr size_t kTinyShare = 32;

}  // namespace

Block* Subheap::take_slowly(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  Block* block = find_or_grow(need, lock, shortage);
  budget.releaser->finish_in_background();
  INVARIANT(counts.held.now <= counts.reserved.now && counts.reserved.now <= config.limit);
  return block;
}

Block* Subheap::find_or_grow(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (need.direct) return take_by_evicting(need, lock, shortage);

  // A step ends the search by finding a block, or by saying that the request should wait first.
  Block* block = nullptr;
  const auto goes_on = [&] {
    return !block && shortage != Shortage::backlog && shortage != Shortage::late_releases &&
           shortage != Shortage::trading;
  };
  Cache::Backlog backlog;
  // 1. Reuse a cached block of this size.
  block = take_same_size(need, backlog, shortage);
  // 2. Carve a block from memory that is reserved already.
  if (goes_on()) block = take_reserved_memory(need, backlog, shortage);
  // Only now is it known which pending blocks are still held.
  if (goes_on())
    waste_.note_need(std::max(counts.in_use.peak, counts.held.now + block_size_for(need.size)));
  // 3. Take a new slab, unless it is better to wait on the stream or to borrow a larger slab.
  if (goes_on()) block = take_instead_of_growing(need);
  if (goes_on()) block = borrow_instead_of_growing(need);
  if (goes_on()) block = grow(need, lock, shortage);
  // 4. There is no room to grow, so make the stream wait for a pending block.
  if (goes_on()) block = take_after_stream_wait(need, shortage);
  // 5. Make room by giving idle slabs back, or settle for a poor fit.
  if (goes_on()) block = take_by_evicting(need, lock, shortage);
  return block;
}

// A requester that is far ahead of the GPU gets no more memory, and must reuse its pending blocks.
Block* Subheap::take_same_size(const BlockNeed& need, Cache::Backlog& backlog, Shortage& shortage) {
  const size_t size = block_size_for(need.size);
  cache.collect_one(size);
  if (Block* block = take_cached(need)) return block;
  backlog = cache.backlog_of(need, size, size + tolerable_waste(size));
  if (!backlog.needs_host_wait) return cache.take_after_wait(backlog.usable, need);
  shortage = Shortage::backlog;
  return nullptr;
}

Block* Subheap::take_reserved_memory(const BlockNeed& need, const Cache::Backlog& backlog,
                                     Shortage& shortage) {
  const size_t size = block_size_for(need.size);
  const bool can_grow = !config.fixed && budget.room() >= need.size;
  if (need.late_release_wait == LateReleaseWait::before_carving &&
      cache.count_of(size, need.partition) &&
      (can_grow || budget.arena.largest_free() >= need.size)) {
    shortage = Shortage::late_releases;
    return nullptr;
  }
  const auto coalesce_and_carve = [&] {
    coalesce(INT64_MAX, Effort::some, need.partition);
    return carve_close_fit(need);
  };
  // A size that keeps coming back gets blocks of its own, beside the cached ones of other sizes. A
  // new size takes the best fit of all, which leaves the least fragmentation.
  Block* block = sizes_carved_.has(size) ? carve_close_fit(need) : nullptr;
  if (!block) block = coalesce_and_carve();
  if (!block) block = take_similar(need);
  // Ending ticks early may free blocks, at the cost of an event. A stream's backlog bounds its
  // growth, so a stream spares that event until the backlog is too long.
  if (!block && can_grow && (!need.stream || backlog.too_long) && ordering.end_ticks_early())
    block = coalesce_and_carve();
  if (!block && can_grow && need.late_release_wait != LateReleaseWait::none)
    shortage = Shortage::late_releases;
  return block;
}

Block* Subheap::take_instead_of_growing(const BlockNeed& need) {
  const size_t size = block_size_for(need.size);
  Block* const oldest = need.stream ? cache.oldest_pending(size, need) : nullptr;
  // The stock classes would not outgrow an initial size, or a step of a CUDA pool, for frames that
  // have been freed. Two pending blocks let a stream's work overlap with its readers'.
  const bool outgrows_initial = config.initial && size >= kNegligibleSlab && would_pass(0, size);
  const bool is_a_large_step = outgrows_initial || budget.driver_must_grow_for(size);
  const bool has_two_pending = oldest && oldest->origin == need.origin && oldest->in_bin.newer;
  if ((has_two_pending && is_a_large_step) || is_crowded())
    if (Block* block = cache.take_after_wait(oldest, need)) return block;
  return cache.take_by_ending_the_batch(size, need);
}

Block* Subheap::take_after_stream_wait(const BlockNeed& need, Shortage& shortage) {
  const size_t size = block_size_for(need.size);
  if (need.stream && !cache.oldest_pending(size, need)) ordering.end_ticks_early();
  Block* const block = cache.take_after_wait(cache.oldest_pending(size, need), need);
  if (!block && need.late_release_wait != LateReleaseWait::none && !config.fixed)
    shortage = Shortage::late_releases;
  return block;
}

// Where sizes vary and the GPU is behind, this stream's pending block of another size saves
// growing. The block may absorb the free space after it, but cannot be split while it has work
// queued.
Block* Subheap::take_similar(const BlockNeed& need) {
  const size_t size = block_size_for(need.size);
  const size_t largest = size + std::min(2 * size, tolerable_waste(size));
  Block* best = nullptr;
  size_t best_reach = kUnlimited;
  cache.for_each_on_stream(need, [&](Block& block) {
    if (block.size > largest) return;
    const size_t reach = block.size + budget.arena.free_after(block);
    if (reach >= need.size && reach < best_reach) {
      best = &block;
      best_reach = reach;
    }
  });
  if (!best) return nullptr;
  cache.take_pending(*best);
  if (const size_t old_size = best->size; old_size < size) {
    budget.arena.extend(*best, size);
    cache.resize(*best, old_size);
  }
  return best;
}

// waste_limit.h says when a request should use an idle slab that is far larger than itself.
Block* Subheap::borrow_instead_of_growing(const BlockNeed& need) {
  const size_t size = block_size_for(need.size);
  if (config.fixed || !would_pass(waste_.before_borrowing(), slab_size_for(need))) return nullptr;
  for (size_t batches = size / kBytesForABatch; batches--;)
    if (!coalesce(INT64_MAX, Effort::some, need.partition)) break;
  if (Block* block = carve_close_fit(need)) return block;
  Block* const free = budget.arena.any_fit(need.size, need.partition);
  return free && may_borrow(*free, need) ? carve(free, need) : nullptr;
}

bool Subheap::may_borrow(const Block& free, const BlockNeed& need) const {
  const SourceType type = config.source.type;
  const size_t size = block_size_for(need.size), rest = free.size - std::min(free.size, size);
  // While the device is too busy to take a slab back, there is no trade to be had.
  if (shrinks(type) || free.slab->for_any_size || budget.releaser->is_held_up()) return true;
  if (must_not_split_slabs_for(size) || should_let_the_driver_place(size)) return false;
  if (free.size < free.slab->size) return true;  // the slab is pinned already
  const bool is_tiny = size <= free.size / kTinyShare;
  if (waste_.sizes_take_turns() && !budget.shared && (is_tiny || !counts.held.now)) return true;
  // The rest of the slab may stay out of reach, and the peak need must still fit under the caps.
  if (waste_.needed() + budget.arena.stranded() + rest > budget.reach()) return false;
  if (waste_.sizes_take_turns()) return true;
  // A budget says how much may be taken, and within that a trade's wait is worse than a gap.
  if (budget.shared && release_waits(type)) return true;
  if (remaps(type)) return false;  // its trades cost little
  return rest <= waste_.needed() / 8 ||
         (is_tiny && would_pass(waste_.first_limit(), slab_size_for(need)));
}

Block* Subheap::take_by_evicting(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  coalesce();
  const size_t size = block_size_for(need.size);
  // Under a shared cap, first take what other subheaps have beyond their peaks.
  if (budget.shared && budget.shared->make_room(*this, need, SharedCap::Take::surplus, lock)) {
    Block* block = need.direct ? nullptr : carve_close_fit(need);
    if (block || (block = add_slab_for(need, lock, shortage))) return block;
  }

  if (!need.direct) {
    if (Block* block = carve_close_fit(need)) return block;
    Block* const free = budget.arena.any_fit(need.size, need.partition);
    if (free && may_borrow(*free, need)) return carve(free, need);
  }
  if (config.fixed) return nullptr;

  if (need.direct)
    if (Block* block = add_slab_for(need, lock, shortage)) return block;
  if (shortage == Shortage::source && exceeds_source(size)) return nullptr;
  Block* const block =
      shortage == Shortage::releasing ? nullptr : trade_free_space_for_a_slab(need, lock, shortage);
  if (block || need.direct) return block;
  // Memory that is about to come back may allow a trade, which leaves no hole.
  const bool is_about_to_have_more =
      shortage == Shortage::releasing || (counts.pending && must_not_split_slabs_for(size));
  if (need.may_wait_for_better_fit && is_about_to_have_more) return nullptr;

  // Settle for free space in a slab of any size, and at last for space that is not aligned.
  for (const bool as_a_last_resort : {false, true})
    if (Block* free = budget.arena.any_fit(need.size, need.partition, as_a_last_resort))
      return carve(free, need);
  if (budget.arena.has_partitions() && shortage != Shortage::releasing &&
      survey().largest_stretch >= need.size)
    make_free_space_common();
  return carve(budget.arena.any_fit(need.size, need.partition, true), need);
}

// One stream's work on its partition's free space may not have finished. So that space becomes
// pending, until a wait for the whole device: what CuPy's pool gets from cudaFree when it is full.
void Subheap::make_free_space_common() {
  for (Block* free : budget.arena.free_blocks()) {
    if (free->partition == kCommon) continue;
    Block& block = adopt(*free, free->size, kCommon);
    block.origin = 0;
    if (!config.source.addresses_only) ordering.mark_later(block, 0, device);  // step: other stream
    cache.put(block);
  }
  coalesce();
}

// Near a cap, the holes that blocks of mixed sizes leave in split slabs would make requests fail.
// So there slabs are traded instead, unless the requests repeat and will fill their own holes.
bool Subheap::must_not_split_slabs_for(size_t size) const {
  const size_t margin = std::max(waste_.needed() / 2, 2 * std::max(size, counts.largest_request));
  if (waste_.needed() + budget.arena.stranded() + margin <= budget.reach()) return false;
  return !sizes_carved_.repeats_with(size);
}

// At a change of size, a CUDA pool divides its memory anew better than we can by splitting slabs.
bool Subheap::should_let_the_driver_place(size_t size) const {
  return remaps(config.source.type) && !sizes_carved_.has_one_near(size);
}

// Whether a shared cap is more than half full. Memory that would only spare this subheap's stream a
// wait may then be what another subheap needs in order to run at all.
bool Subheap::is_crowded() const {
  return budget.shared && budget.shared_room() < budget.shared->cap.limit / 2;
}

// Waste inside a slab is lost to later requests, so there may be little of it near the cap.
size_t Subheap::tolerable_waste(size_t size) const {
  const size_t reach = budget.reach();
  return (reach - std::min(reach, counts.held.now + size)) / 32;
}

Block* Subheap::carve_close_fit(const BlockNeed& need) {
  const SourceType type = config.source.type;
  const size_t size = block_size_for(need.size);
  // A small request can pin only a small slab, which matters little.
  const size_t loosest = size < kNegligibleSlab / 4 ? 4 : kLoosestFit;
  size_t largest_slab = std::min(size, kUnlimited / loosest) * loosest;
  if (should_let_the_driver_place(size)) largest_slab = size + size / 4;
  // A block in a slab that cannot shrink keeps the rest of the slab from other subheaps.
  if (remaps(type) || (!shrinks(type) && (budget.shared || must_not_split_slabs_for(size))))
    largest_slab = std::min(largest_slab, size + tolerable_waste(size));
  return carve(budget.arena.best_fit(need.size, largest_slab, need.partition), need);
}

Block* Subheap::carve(Block* free, const BlockNeed& need) {
  if (!free) return nullptr;
  ++counts.cache_hits;
  return &adopt_for(*free, need);
}

Block& Subheap::adopt_for(Block& free, const BlockNeed& need) {
  Block& block = adopt(free, need.size, need.partition);
  release_delay.note_period(block, need.period);
  return block;
}

Block& Subheap::adopt(Block& free, size_t size, uint64_t partition) {
  sizes_carved_.add(block_size_for(size));
  Block& block = budget.arena.carve(free, block_size_for(size), size);
  blocks_by_address_.set(block.address, &block);
  block.subheap = this;
  block.partition = partition;
  cache.enrol(block);
  return block;
}

}  // namespace holopool
