#include "subheap.h"

#include <algorithm>
#include <stdexcept>

namespace holopool {
namespace {

// Small requests share slabs, so that each does not cost a system call.
constexpr size_t kSmallRequest = 128 << 10, kSmallSlab = 1 << 20;
// A request may borrow a slab up to this many times its size. A smaller one would pin the slab,
// and the frame that it was made for would need another.
constexpr size_t kLoosestFit = 4;
// Where slabs may pass the limit, those on their way back must still not fill the device.
constexpr size_t kMostCapsReleasing = 2;
// What upkeep with some effort looks at, and gives back to the system or to a CUDA pool at once.
constexpr size_t kFewBlocks = 32, kBytesAtOnce = 2 << 20, kSpareAtOnce = 64 << 20;

}  // namespace

Block* Subheap::take_slowly(const Need& need, HeapLock& lock, Shortage& shortage) {
  Block* block = find_or_grow(need, lock, shortage);
  budget.releaser->finish_in_background();
  INVARIANT(counts.held.now <= counts.reserved.now && counts.reserved.now <= config.limit);
  return block;
}

// In order: a finished block of this size; free space; new memory; a stream wait; eviction.
Block* Subheap::find_or_grow(const Need& need, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (need.direct) return take_by_evicting(need, lock, shortage);

  const size_t size = block_size_for(need.size);
  cache.collect_one(size);
  if (Block* block = take_cached(need)) return block;
  const Cache::Backlog backlog = cache.backlog_of(need, size, size + tolerable_waste(size));
  if (backlog.needs_host_wait) {
    shortage = Shortage::backlog;
    return nullptr;
  }
  if (Block* block = cache.take_after_wait(backlog.usable, need)) return block;

  const bool has_room = !config.fixed && budget.room() >= need.size;
  if (need.hesitates == Need::Hesitates::to_take_more && cache.count_of(size) &&
      (has_room || budget.arena.largest_free() >= need.size)) {
    shortage = Shortage::hesitant;
    return nullptr;
  }
  // Memory that has been touched comes before the rest of a large slab.
  if (!config.splits_any_slab)
    if (Block* block = carve_best(need.size, largest_slab_for(size))) return block;
  coalesce(INT64_MAX, Effort::some);
  if (Block* block = carve_best(need.size, largest_slab_for(size))) return block;
  if (Block* block = take_similar(need)) return block;
  // A stream's backlog bounds its growth, so until then it can do without an extra event.
  if (has_room && (!need.stream || backlog.too_long) && ordering.end_ticks_early()) {
    coalesce(INT64_MAX, Effort::some);
    if (Block* block = carve_best(need.size, largest_slab_for(size))) return block;
  }
  const bool hesitates = need.hesitates != Need::Hesitates::never;
  if (has_room && hesitates) {
    shortage = Shortage::hesitant;
    return nullptr;
  }
  if (need.stream && is_crowded())
    if (Block* block = cache.take_after_wait(cache.oldest_pending(size, need), need)) return block;
  if (Block* block = cache.take_by_ending_the_batch(size, need)) return block;
  if (Block* block = grow(need, budget.room(), lock, shortage)) return block;
  if (need.stream && !cache.oldest_pending(size, need)) ordering.end_ticks_early();
  if (Block* block = cache.take_after_wait(cache.oldest_pending(size, need), need)) return block;
  if (hesitates && !config.fixed) {
    shortage = Shortage::hesitant;
    return nullptr;
  }
  return take_by_evicting(need, lock, shortage);
}

// Where sizes vary and the GPU is behind, another block from this stream saves growing. It may
// take in the free space after it, but cannot give up any part while it has work queued.
Block* Subheap::take_similar(const Need& need) {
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

Block* Subheap::take_by_evicting(const Need& need, HeapLock& lock, Shortage& shortage) {
  coalesce();
  const size_t size = block_size_for(need.size);
  if (budget.shared && budget.shared->make_room(*this, need, SharedCap::Take::surplus, lock)) {
    Block* block = need.direct ? nullptr : carve_best(need.size, largest_slab_for(size));
    if (block || (block = grow(need, budget.room(), lock, shortage))) return block;
  }
  const size_t under_limit = config.limits_blocks ? config.limit - counts.held.now : 0;
  // A small block would pin a large slab, and the frame that it was for would overdraw far more.
  if (size <= std::min(kSmallRequest, under_limit) && !need.direct)
    if (Block* block = grow(need, under_limit, lock, shortage)) return block;

  // Reshaping is cheap for a source that remaps. For the others it stalls the device.
  const bool any_slab = config.fixed || (!remaps(config.source.type) && !budget.shared);
  if (!need.direct)
    if (Block* block = carve_best(need.size, any_slab ? kUnlimited : largest_slab_for(size)))
      return block;
  if (config.fixed) return nullptr;

  if (need.direct)
    if (Block* block = grow(need, budget.room(), lock, shortage)) return block;
  if (shortage == Shortage::releasing) return nullptr;
  const bool refused = shortage == Shortage::source;
  if (refused && exceeds_source(size)) return nullptr;
  const std::vector<Block*> free_blocks = budget.arena.free_blocks();
  size_t reachable = budget.room();
  for (Block* free : free_blocks)
    reachable += budget.releasable(free->address, free->size, *free->slab);
  if (reachable >= need.size + budget.overdraft() || under_limit >= need.size) {
    for (Block* free : free_blocks) {
      if (!refused && budget.room() >= size) break;
      budget.release(*free, refused ? kUnlimited : size - budget.room(), lock);
    }
    const size_t room = std::max(budget.room(), under_limit);
    if (Block* block = grow(need, room, lock, shortage)) return block;
  }
  if (need.direct) return nullptr;
  if (Block* block = carve_best(need.size, kUnlimited)) return block;
  return carve(budget.arena.any_fit(need.size), need.size);
}

// What it would take to spare its stream a wait, another pool may need in order to run at all.
bool Subheap::is_crowded() const {
  return budget.shared && budget.shared_room() < budget.shared->totals.limit / 2;
}

// Waste inside a slab is lost to later requests, so there may be little of it near the cap.
size_t Subheap::tolerable_waste(size_t size) const {
  const size_t reach = std::min(config.limit, counts.reserved.now + budget.shared_room());
  return (reach - std::min(reach, counts.held.now + size)) / 32;
}

size_t Subheap::largest_slab_for(size_t size) const {
  const SourceType type = config.source.type;
  const bool pins = budget.shared && !shrinks(type);  // the rest of the slab, against the others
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

Block* Subheap::grow(const Need& need, size_t room, HeapLock& lock, Shortage& shortage) {
  shortage = Shortage::room;
  if (config.fixed || room < need.size) return nullptr;
  const size_t size = block_size_for(need.size);
  const bool is_small = !need.direct && size <= kSmallRequest && !remaps(config.source.type);

  size_t step = size;
  if (is_small) {
    const size_t most = budget.shared ? budget.shared->totals.limit / 128 : kUnlimited;
    step = std::max(size, round_up(std::min({kSmallSlab, config.limit / 16, most}), kAlignment));
    if (config.block_size) step -= step % size;
  } else if (!need.direct && !config.keeps_slabs && !config.block_size) {
    // Sizes vary, so leave room for a larger one: for the largest so far, if that is near.
    if (budget.arena.has_fitted_free_between(size / 2, size) ||
        cache.has_size_between(size / 2, size)) {
      const size_t largest = std::max(size, counts.largest_request);
      const size_t extra = std::min({size / (largest - size <= size / 4 ? 4 : 8),
                                     largest + largest / 32 - size, tolerable_waste(size)});
      step += extra / kAlignment * kAlignment;
    }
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

// Trades idle slabs for the larger one that is about to be added, once they are an eighth on top of
// the most that was ever needed. Slabs only get larger this way, so the trading comes to an end.
void Subheap::shed_outgrown_slabs(size_t size, HeapLock& lock) {
  const size_t needed = std::max(counts.held.peak, counts.held.now + size);
  // Parts of slabs can be traded for ever, so each few trades at one need double what is allowed.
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

  // Where only whole slabs go back, holes that are larger must not hide those.
  const size_t most = in_steps && shrinks(config.source.type) ? kFewBlocks : kUnlimited;
  size_t released = 0;
  for (Block* free : budget.arena.free_blocks(most)) {
    const size_t in_slabs = budget.in_slabs(), wanted = excess(in_slabs, kBytesAtOnce);
    if (!wanted || (in_steps && released >= kBytesAtOnce)) break;
    if (free->since > cutoff) continue;
    const bool holds_the_floor = free->slab->shared && in_slabs - free->size < floor;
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
void Subheap::for_each_idle_run(Visit visit) {
  Block* first = nullptr;
  size_t run = 0;
  budget.arena.for_each([&](Block& block) {
    const bool returns =
        block.state == State::free || block.state == State::ready || block.state == State::pending;
    if (run && (!returns || block.slab != first->slab || block.address != first->address + run))
      visit(*first, std::exchange(run, 0));
    if (returns && !run) first = &block;
    if (returns) run += block.size;
  });
  if (run) visit(*first, run);
}

Subheap::Survey Subheap::survey() {
  Survey found{budget.spare(), budget.spare()};
  for_each_idle_run([&](const Block& first, size_t run) {
    found.largest_run = std::max(found.largest_run, run);
    found.releasable += budget.releasable(first.address, run, *first.slab);
  });
  return found;
}

bool Subheap::has_room_for(std::vector<size_t> sizes) {
  size_t total = 0;
  for (size_t& size : sizes) total = std::min(kUnlimited, total + (size = block_size_for(size)));
  if (config.block_size || config.limits_blocks)
    return total <= config.limit - counts.in_use.now - counts.set_aside;
  if (!config.fixed && total <= budget.room()) return true;

  std::vector<size_t> pieces{config.fixed ? 0 : budget.room()};
  for_each_idle_run([&](const Block&, size_t run) { pieces.push_back(run); });
  std::sort(sizes.rbegin(), sizes.rend());
  std::sort(pieces.begin(), pieces.end());
  // A request takes the piece that is about its size, if there is one.
  std::vector<size_t> rest;
  for (size_t size : sizes) {
    const auto piece = std::lower_bound(pieces.begin(), pieces.end(), size);
    if (piece != pieces.end() && *piece <= size + size / 4) {
      pieces.erase(piece);
      total -= size;
    } else
      rest.push_back(round_up(size, config.alignment));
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
  const auto [largest_run, releasable] = survey();
  if (config.fixed && counts.reserved.now) return largest_run;

  const size_t available = budget.source->memory_info().available + budget.releaser->bytes();
  if (config.limits_blocks)
    return std::min(config.limit - counts.in_use.now - counts.set_aside,
                    std::max(largest_run, releasable + available));
  const size_t room =
      std::min({budget.own_room(), budget.total_room() + room_elsewhere, available});
  return std::max(direct ? 0 : largest_run, releasable + room);
}

bool Subheap::has_at_hand(size_t size) const {
  if (!admits(block_size_for(size))) return false;
  return cache.has(block_size_for(size)) ||
         std::max(budget.arena.largest_free(), budget.spare()) >= size;
}

void Subheap::validate() {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw std::logic_error(std::string("the pool's books are wrong: ") + what);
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
