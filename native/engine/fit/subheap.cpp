#include "subheap.h"

#include <algorithm>
#include <stdexcept>

namespace holopool {
namespace {

// Small requests share slabs, so that each does not cost a system call.
constexpr size_t kSmallRequest = 128 << 10, kSmallSlab = 1 << 20;
// A request may borrow a slab up to this many times its size. A smaller request would pin the slab,
// and the frame that the slab was made for would need another.
constexpr size_t kLoosestFit = 4;
// With `limits_blocks` the slabs may exceed the limit. Those on their way back may add up to this
// many times the limit, so that they cannot fill the device.
constexpr size_t kMostCapsReleasing = 2;
// The bounds of `Effort::some`: the free blocks that it looks at, and the bytes that it gives back
// at once to the OS and from a CUDA memory pool.
constexpr size_t kFewBlocks = 32, kBytesAtOnce = 2 << 20, kSpareAtOnce = 64 << 20;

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
    return !block && shortage != Shortage::backlog && shortage != Shortage::late_releases;
  };
  Cache::Backlog backlog;
  // 1. Reuse a cached block of this size.
  block = take_same_size(need, backlog, shortage);
  // 2. Carve a block from memory that is reserved already.
  if (goes_on()) block = take_reserved_memory(need, backlog, shortage);
  // 3. Take a new slab, unless this is a case in which a wait on the stream is better.
  if (goes_on()) block = take_instead_of_growing(need);
  if (goes_on()) block = grow(need, budget.room(), lock, shortage);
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
  if (need.late_release_wait == LateReleaseWait::before_carving && cache.count_of(size) &&
      (can_grow || budget.arena.largest_free() >= need.size)) {
    shortage = Shortage::late_releases;
    return nullptr;
  }
  const auto carve_free_space = [&] { return carve_best(need.size, largest_slab_for(size)); };
  const auto coalesce_and_carve = [&] {
    coalesce(INT64_MAX, Effort::some);
    return carve_free_space();
  };
  // Where any slab may be split, cached blocks are merged first: their pages have been touched, so
  // they are better than the rest of a large slab.
  Block* block = config.splits_any_slab ? nullptr : carve_free_space();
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
  if (need.stream && is_crowded())
    if (Block* block = cache.take_after_wait(cache.oldest_pending(size, need), need)) return block;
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
    if (block.size > largest || !admits(size - std::min(size, block.size))) return;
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

Block* Subheap::take_by_evicting(const BlockNeed& need, HeapLock& lock, Shortage& shortage) {
  coalesce();
  const size_t size = block_size_for(need.size);
  // Under a shared cap, first take what other subheaps have beyond their peaks.
  if (budget.shared && budget.shared->make_room(*this, need, SharedCap::Take::surplus, lock)) {
    Block* block = need.direct ? nullptr : carve_best(need.size, largest_slab_for(size));
    if (block || (block = grow(need, budget.room(), lock, shortage))) return block;
  }
  const size_t under_limit = config.limits_blocks ? config.limit - counts.held.now : 0;
  // A small block would pin a large slab, and replacing that slab would overdraw far more than a
  // small slab does.
  if (size <= std::min(kSmallRequest, under_limit) && !need.direct)
    if (Block* block = grow(need, under_limit, lock, shortage)) return block;

  // Trading slabs is cheap for a source that remaps. For the others it stalls the device, so they
  // first accept free space in a slab of any size.
  const bool any_slab = config.fixed || (!remaps(config.source.type) && !budget.shared);
  if (!need.direct)
    if (Block* block = carve_best(need.size, any_slab ? kUnlimited : largest_slab_for(size)))
      return block;
  if (config.fixed) return nullptr;

  if (need.direct)
    if (Block* block = grow(need, budget.room(), lock, shortage)) return block;
  if (shortage == Shortage::releasing) return nullptr;
  if (shortage == Shortage::source && exceeds_source(size)) return nullptr;
  Block* block = trade_free_space_for_a_slab(need, under_limit, lock, shortage);
  if (block || need.direct) return block;

  // Settle for free space in a slab of any size, and at last for space that is not aligned.
  block = carve_best(need.size, kUnlimited);
  return block ? block : carve(budget.arena.any_fit(need.size), need.size);
}

// Releases free space until the caps have room for a new slab, if releasing can make that much. If
// the source itself has run out, all free space goes back.
Block* Subheap::trade_free_space_for_a_slab(const BlockNeed& need, size_t under_limit,
                                            HeapLock& lock, Shortage& shortage) {
  const size_t size = block_size_for(need.size);
  const bool source_refused = shortage == Shortage::source;
  const std::vector<Block*> free_blocks = budget.arena.free_blocks();
  size_t reachable = budget.room();
  for (Block* free : free_blocks)
    reachable += budget.releasable(free->address, free->size, *free->slab);
  if (reachable < need.size + budget.overdraft() && under_limit < need.size) return nullptr;
  for (Block* free : free_blocks) {
    if (!source_refused && budget.room() >= size) break;
    budget.release(*free, source_refused ? kUnlimited : size - budget.room(), lock);
  }
  return grow(need, std::max(budget.room(), under_limit), lock, shortage);
}

// Whether a shared cap is more than half full. Memory that would only spare this subheap's stream a
// wait may then be what another subheap needs in order to run at all.
bool Subheap::is_crowded() const {
  return budget.shared && budget.shared_room() < budget.shared->cap.limit / 2;
}

// Waste inside a slab is lost to later requests, so there may be little of it near the cap.
size_t Subheap::tolerable_waste(size_t size) const {
  const size_t reach = std::min(config.limit, counts.reserved.now + budget.shared_room());
  return (reach - std::min(reach, counts.held.now + size)) / 32;
}

size_t Subheap::largest_slab_for(size_t size) const {
  const SourceType type = config.source.type;
  // A block in a slab that cannot shrink keeps the rest of the slab from other subheaps.
  const bool pins = budget.shared && !shrinks(type);
  if (config.splits_any_slab && size > kSmallRequest && !pins) return kUnlimited;
  const size_t loosest = std::min(size, kUnlimited / kLoosestFit) * kLoosestFit;
  return remaps(type) || pins ? std::min(loosest, size + tolerable_waste(size)) : loosest;
}

Block* Subheap::carve(Block* free, size_t size) {
  if (!free || !admits(block_size_for(size))) return nullptr;
  ++counts.cache_hits;
  return &adopt(*free, size);
}

Block& Subheap::adopt(Block& free, size_t size) {
  Block& block = budget.arena.carve(free, block_size_for(size), size);
  blocks_by_address_.set(block.address, &block);
  block.subheap = this;
  cache.enrol(block);
  return block;
}

Block* Subheap::grow(const BlockNeed& need, size_t room, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (config.fixed || room < need.size) return nullptr;
  const size_t size = block_size_for(need.size);
  const bool is_small = !need.direct && size <= kSmallRequest && !remaps(config.source.type);

  size_t step = size;
  if (is_small) {
    step = small_slab_size(size);
  } else if (!need.direct && !config.keeps_slabs && !config.block_size) {
    step += headroom_for(size);
    shed_outgrown_slabs(size, lock);
  }

  const size_t releasing = budget.releaser->under_way();
  if (!config.limits_blocks) {
    room = budget.room_at_once();
  } else if (releasing / kMostCapsReleasing > config.limit) {
    shortage = Shortage::releasing;
    return nullptr;
  } else if (releasing > config.limit && !is_small) {
    step = room;  // the device is not taking slabs back, so this one must serve any size
  }
  if (room < std::min(size, budget.room())) {
    shortage = Shortage::releasing;
    return nullptr;
  }
  Block* free = budget.add_slab(std::min(step, room), is_small, lock);
  if (!free && step > size) free = budget.add_slab(std::min(size, room), is_small, lock);
  if (free) return &adopt(*free, need.size);
  shortage = releasing && !exceeds_source(size) ? Shortage::releasing : Shortage::source;
  return nullptr;
}

size_t Subheap::small_slab_size(size_t size) const {
  const size_t most = budget.shared ? budget.shared->cap.limit / 128 : kUnlimited;
  const size_t slab =
      std::max(size, round_up(std::min({kSmallSlab, config.limit / 16, most}), kAlignment));
  return config.block_size ? slab - slab % size : slab;
}

// If slightly smaller blocks exist, sizes vary. A new slab then gets extra bytes, so that it can
// serve a larger request later: the largest so far, if that is near.
size_t Subheap::headroom_for(size_t size) const {
  if (!budget.arena.has_fitted_free_between(size / 2, size) &&
      !cache.has_size_between(size / 2, size))
    return 0;
  const size_t largest = std::max(size, counts.largest_request);
  const size_t extra = std::min({size / (largest - size <= size / 4 ? 4 : 8),
                                 largest + largest / 32 - size, tolerable_waste(size)});
  return extra / kAlignment * kAlignment;
}

// Releases idle slabs that are smaller than the one about to be added, once the slabs exceed the
// peak need by an eighth. Slabs only get larger this way, so the trading comes to an end.
void Subheap::shed_outgrown_slabs(size_t size, HeapLock& lock) {
  const size_t needed = std::max(counts.held.peak, counts.held.now + size);
  // Parts of slabs could be traded for ever, so the allowed excess doubles after every few trades
  // at the same need.
  if (needed > traded_at_ + traded_at_ / 8) {
    traded_at_ = needed;
    trades_ = 0;
  }
  const size_t share = config.splits_any_slab ? size_t{32} >> std::min<size_t>(trades_ / 4, 5) : 8;
  const size_t allowed = std::max(config.initial, needed + needed / share);
  const auto bloated = [&] { return budget.in_slabs() + size > allowed; };
  if (!bloated()) return;
  ++trades_;
  for (Block* free : budget.arena.fitted_free_below(size, kFewBlocks)) {
    if (free->size >= size || !bloated()) break;
    if (free->size == free->slab->size || config.splits_any_slab)
      budget.release(*free, kUnlimited, lock);
  }
}

void Subheap::put(Block& block, HeapLock& lock) {
  if (block.state == State::set_aside) counts.set_aside -= block.size;
  cache.put(block);
  if (block.direct && block.state == State::ready) release_direct(block, lock);
}

void Subheap::release_direct(Block& block, HeapLock& lock) {
  const uintptr_t address = block.address;
  cache.remove_newest(block);
  discard(block);
  try {
    budget.drop_spare(budget.release(*budget.arena.containing(address), kUnlimited, lock), lock);
  } catch (const Error&) {  // it stays reserved and idle, and the next trim tries again
  }
}

void Subheap::discard(Block& block) {
  INVARIANT(block.state == State::ready && block.marks.empty());
  blocks_by_address_.erase(block.address);
  block.maker.reset();
  budget.arena.give_back(block);
}

bool Subheap::coalesce(int64_t cutoff, Effort effort) {
  cache.collect(effort);
  const std::vector<Block*> idle = cache.remove_idle(cutoff, effort);
  for (Block* block : idle) discard(*block);
  return !idle.empty();
}

bool Subheap::trim(size_t idle_kept, size_t floor, int64_t cutoff, HeapLock& lock, Effort effort) {
  if (cuda::lost_to_fork() && config.kind != Kind::system) return false;
  const bool in_steps = effort == Effort::some;
  if (coalesce(cutoff, effort) && in_steps) return true;
  const size_t target = std::max(floor, counts.held.now + idle_kept), before = counts.reserved.now;
  const auto excess = [&](size_t size, size_t step) {
    return std::min(size - std::min(size, target), in_steps ? step : kUnlimited);
  };

  // Where only whole slabs can go back, look at every free block, since larger holes would hide the
  // free slabs.
  const size_t most = in_steps && shrinks(config.source.type) ? kFewBlocks : kUnlimited;
  size_t released = 0;
  for (Block* free : budget.arena.free_blocks(most)) {
    const size_t in_slabs = budget.in_slabs(), wanted = excess(in_slabs, kBytesAtOnce);
    if (!wanted || (in_steps && released >= kBytesAtOnce)) break;
    if (free->idle_since > cutoff) continue;
    const bool holds_the_floor = free->slab->for_any_size && in_slabs - free->size < floor;
    if (holds_the_floor && !shrinks(config.source.type)) continue;
    released += budget.release(*free, wanted, lock);
  }
  const size_t stale = budget.spare_since <= cutoff ? budget.spare() : released;
  budget.drop_spare(std::min(stale, excess(counts.reserved.now, std::max(released, kSpareAtOnce))),
                    lock);
  const bool gave_back = released || counts.reserved.now < before;
  if (floor) budget.top_up(lock);
  return gave_back;
}

// Visits the first block and the size of each stretch of a slab that is free, ready or pending.
template <typename Visit>
void Subheap::for_each_idle_stretch(Visit visit) {
  Block* first = nullptr;
  size_t stretch = 0;
  budget.arena.for_each([&](Block& block) {
    const bool returns =
        block.state == State::free || block.state == State::ready || block.state == State::pending;
    if (stretch &&
        (!returns || block.slab != first->slab || block.address != first->address + stretch))
      visit(*first, std::exchange(stretch, 0));
    if (returns && !stretch) first = &block;
    if (returns) stretch += block.size;
  });
  if (stretch) visit(*first, stretch);
}

Subheap::Survey Subheap::survey() {
  Survey found{budget.spare(), budget.spare()};
  for_each_idle_stretch([&](const Block& first, size_t stretch) {
    found.largest_stretch = std::max(found.largest_stretch, stretch);
    found.releasable += budget.releasable(first.address, stretch, *first.slab);
  });
  return found;
}

bool Subheap::has_room_for(std::vector<size_t> sizes) {
  size_t total = 0;
  for (size_t& size : sizes) {
    size = block_size_for(size);
    total = std::min(kUnlimited, total + size);
  }
  if (config.block_size || config.limits_blocks)
    return total <= config.limit - counts.in_use.now - counts.set_aside;
  if (!config.fixed && total <= budget.room()) return true;

  std::vector<size_t> pieces{config.fixed ? 0 : budget.room()};
  for_each_idle_stretch([&](const Block&, size_t stretch) { pieces.push_back(stretch); });
  std::sort(sizes.rbegin(), sizes.rend());
  std::sort(pieces.begin(), pieces.end());
  // A request takes the piece that is about its size, if there is one.
  std::vector<size_t> rest;
  for (size_t size : sizes) {
    const auto piece = std::lower_bound(pieces.begin(), pieces.end(), size);
    if (piece != pieces.end() && *piece <= size + size / 4) {
      pieces.erase(piece);
      total -= size;
    } else {
      rest.push_back(round_up(size, config.alignment));
    }
  }
  if (rest.empty()) return true;
  // The others may leave a remnant in each piece, of nearly the largest's size.
  const size_t largest = rest.front();
  size_t usable = 0;
  for (size_t piece : pieces)
    if (piece >= largest)
      usable += rest.back() == largest ? piece / largest * largest : piece - largest;
  return total <= usable;
}

size_t Subheap::largest_possible(size_t room_elsewhere, bool direct) {
  const auto [largest_stretch, releasable] = survey();
  if (config.fixed && counts.reserved.now) return largest_stretch;

  const size_t available = budget.source->memory_info().available + budget.releaser->bytes();
  if (config.limits_blocks)
    return std::min(config.limit - counts.in_use.now - counts.set_aside,
                    std::max(largest_stretch, releasable + available));
  const size_t room =
      std::min({budget.own_room(), budget.total_room() + room_elsewhere, available});
  return std::max(direct ? 0 : largest_stretch, releasable + room);
}

bool Subheap::has_at_hand(size_t size) const {
  if (!admits(block_size_for(size))) return false;
  return cache.has(block_size_for(size)) ||
         std::max(budget.arena.largest_free(), budget.spare()) >= size;
}

void Subheap::validate() {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw std::logic_error(std::string("the subheap's counts are wrong: ") + what);
  };
  size_t by_state[6] = {}, in_slabs = 0;
  uintptr_t end = 0;
  budget.arena.for_each([&](Block& block) {
    require(block.address >= end && block.address % kAlignment == 0, "blocks overlap");
    require((at(block.address) == &block) == (block.state != State::free), "address index");
    require(block.state != State::ready || ordering.known_finished(block), "ready too soon");
    end = block.address + block.size;
    by_state[size_t(block.state)] += block.size;
    in_slabs += block.size;
  });
  const auto bytes = [&](State state) { return by_state[size_t(state)]; };
  require(cache.bytes() == bytes(State::ready) + bytes(State::pending), "cached blocks");
  require(counts.in_use.now == bytes(State::live) + bytes(State::retiring), "in use");
  require(counts.pending == bytes(State::pending), "pending");
  require(counts.set_aside == bytes(State::set_aside), "set aside");
  require(counts.held.now == counts.in_use.now + counts.pending + counts.set_aside, "held");
  require(budget.in_slabs() == in_slabs, "reserved");
  require(counts.held.now <= counts.reserved.now && counts.reserved.now <= config.limit, "cap");
}

}  // namespace holopool
