// How a subheap takes a new slab: how large it is, and which idle slabs go back in exchange.
#include <algorithm>

#include "subheap.h"

namespace holopool {
namespace {

// Small requests share slabs, so that each does not cost a system call.
constexpr size_t kSmallRequest = 128 << 10, kSmallSlab = 1 << 20;
constexpr size_t kFewPiecesOfSlabs = 32;

}  // namespace

Block* Subheap::grow(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (config.fixed || budget.room() < need.size) return nullptr;
  const size_t step = slab_size_for(need);
  if (shed_outgrown_slabs(need, step, lock) && need.may_wait_for_trade &&
      budget.releaser->under_way()) {
    shortage = Shortage::trading;
    return nullptr;
  }
  return add_slab_for(need, lock, shortage);
}

Block* Subheap::add_slab_for(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (config.fixed || budget.room() < need.size) return nullptr;
  const size_t size = block_size_for(need.size), step = slab_size_for(need);
  // Requests that repeat must get to build up their cached blocks, and fit the gaps that they left.
  if (budget.driver_may_pass_the_cap(step) && !sizes_carved_.repeats_with(size) &&
      !clear_the_way_in_the_driver(need, lock))
    return nullptr;
  const size_t releasing = budget.releaser->under_way(), room = budget.room_at_once();
  if (room < std::min(size, budget.room())) {
    shortage = Shortage::releasing;
    return nullptr;
  }
  Block* free = budget.add_slab(std::min(step, room), is_small(need), lock);
  if (!free && step > size) free = budget.add_slab(std::min(size, room), is_small(need), lock);
  if (!free) {
    shortage = releasing && !exceeds_source(size) ? Shortage::releasing : Shortage::source;
    return nullptr;
  }
  last_outgrown_ = 0;
  if (budget.driver_may_pass_the_cap(0)) budget.drop_spare(kUnlimited, lock);
  release_delay.note_new_slab(*free->slab, free->idle_since);
  return &adopt_for(*free, need);
}

// Leaves only live blocks in a CUDA pool, so that a new slab can go in any gap between them.
// Returns false if the request should first wait for pending blocks to leave it too.
bool Subheap::clear_the_way_in_the_driver(const BlockNeed& need, HeapLock& lock) {
  coalesce();
  budget.arena.for_each_idle_slab(
      [&](Block& free) { return budget.release(free, kUnlimited, lock); });
  return !(counts.pending && need.may_wait_for_better_fit);
}

// Releases free space until the caps have room for a new slab, if releasing can make that much. If
// the source itself has run out, all free space goes back.
Block* Subheap::trade_free_space_for_a_slab(const BlockNeed& need, HeapLock& lock,
                                            Shortage& shortage) {
  const size_t size = block_size_for(need.size);
  const bool source_refused = shortage == Shortage::source;
  const std::vector<Block*> free_blocks = budget.arena.free_blocks();
  size_t reachable = budget.room();
  for (Block* free : free_blocks)
    reachable += budget.releasable(free->address, free->size, *free->slab);
  if (reachable < need.size) return nullptr;
  for (Block* free : free_blocks) {
    if (!source_refused && budget.room() >= size) break;
    const size_t wanted = source_refused ? kUnlimited : size - budget.room();
    const bool is_outgrown = free->size < size;
    const size_t bytes = budget.release(*free, wanted, lock);
    if (!is_outgrown) waste_.note_trade(bytes);
  }
  return add_slab_for(need, lock, shortage);
}

bool Subheap::is_small(const BlockNeed& need) const {
  return !need.direct && block_size_for(need.size) <= kSmallRequest && !remaps(config.source.type);
}

size_t Subheap::slab_size_for(const BlockNeed& need) const {
  const size_t size = block_size_for(need.size);
  if (is_small(need)) return small_slab_size(size);
  return need.direct || need.fits_exactly || config.block_size
             ? size
             : size + headroom_for(size, need.partition);
}

size_t Subheap::small_slab_size(size_t size) const {
  const size_t most = budget.shared ? budget.shared->cap.limit / 128 : kUnlimited;
  const size_t slab =
      std::max(size, round_up(std::min({kSmallSlab, config.limit / 16, most}), kAlignment));
  return config.block_size ? slab - slab % size : slab;
}

// If slightly smaller blocks exist, sizes vary. A new slab then gets extra bytes, so that it can
// serve a larger request later: the largest so far, if that is near.
size_t Subheap::headroom_for(size_t size, uint64_t partition) const {
  const bool has_just_outgrown_one = last_outgrown_ >= size / 2 && last_outgrown_ < size;
  if (!has_just_outgrown_one && !budget.arena.has_fitted_free_between(size / 2, size, partition) &&
      !cache.has_size_between(size / 2, size))
    return 0;
  const size_t largest = std::max(size, counts.largest_request);
  const size_t extra = std::min({size / (largest - size <= size / 4 ? 4 : 8),
                                 largest + largest / 32 - size, tolerable_waste(size)});
  return extra / kAlignment * kAlignment;
}

bool Subheap::would_pass(size_t most, size_t growth) const {
  return budget.in_slabs() + growth > std::max(config.initial, most);
}

// Gives idle slabs back, if the slabs would otherwise be far beyond the peak need. Returns whether
// it did.
bool Subheap::shed_outgrown_slabs(const BlockNeed& need, size_t growth, HeapLock& lock) {
  if (budget.releaser->is_held_up()) return false;  // they would only be lost to the cap
  // A budget says how much may be taken. Within that, waste is better than a wait for the device.
  if (budget.shared && release_waits(config.source.type) &&
      !would_pass(2 * waste_.needed(), growth))
    return false;
  const size_t size = block_size_for(need.size);
  // A CUDA pool places a new slab best when it has all of the idle space to choose from.
  const bool is_too_large =
      !waste_.sizes_take_turns() && would_pass(waste_.before_borrowing(), growth);
  const bool sheds_all =
      should_let_the_driver_place(size) || (remaps(config.source.type) && is_too_large);
  size_t shed = 0;
  budget.arena.for_each_idle_slab([&](Block& free) {
    // Slabs only get larger by a trade of smaller ones, so such trades come to an end unaided.
    const bool is_outgrown = free.size < size;
    if (!sheds_all && !would_pass(waste_.first_limit(), growth)) return false;
    // A slab of quite another size is likely to be asked for again, as for another step of a frame.
    const bool is_similar = is_outgrown && free.size >= size / 2;
    const size_t most = is_outgrown ? waste_.wide_limit() : waste_.widened_limit();
    if (!sheds_all && !is_similar && !would_pass(most, growth)) return is_outgrown;
    const bool is_another_streams = free.partition != kCommon && free.partition != need.partition;
    if (free.slab->is_initial || is_another_streams) return true;
    const size_t bytes = budget.release(free, kUnlimited, lock);
    if (is_outgrown)
      last_outgrown_ = bytes;
    else
      waste_.note_trade(bytes);
    shed += bytes;
    return true;
  });
  if (shrinks(config.source.type)) shed_pinned_space(growth, lock);
  return shed;
}

// A slab that has been cut can never again serve the request that it was made for. So only space
// that small blocks have pinned goes back, and not the usual gaps between blocks of varying sizes.
void Subheap::shed_pinned_space(size_t growth, HeapLock& lock) {
  const auto is_too_much = [&] { return would_pass(waste_.widened_limit(), growth); };
  if (!is_too_much()) return;
  for (Block* free : budget.arena.free_blocks(kFewPiecesOfSlabs)) {
    const bool is_pinned = free->size >= free->slab->size - free->slab->size / 4 ||
                           budget.arena.stranded() > waste_.needed() / 2;
    if (is_pinned && !free->slab->is_initial && is_too_much())
      waste_.note_trade(budget.release(*free, kUnlimited, lock));
  }
}

}  // namespace holopool
