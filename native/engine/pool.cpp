#include "pool.h"

#include <algorithm>
#include <stdexcept>

#include "errors.h"

namespace holopool {
namespace {

// A host that runs ahead of the GPU would otherwise fill the cap with pending blocks.
constexpr size_t kBacklog = 4;
// With no cap, something must stop a stalled stream from taking all the memory that there is.
constexpr size_t kUncappedBacklogBytes = 256 << 20;
// Small requests share slabs, so that each does not cost a system call.
constexpr size_t kSmallRequest = 128 << 10, kSmallSlab = 1 << 20;
// A request may borrow a slab up to this many times its size. A smaller one would pin the slab,
// and the frame that it was made for would need another.
constexpr size_t kLoosestFit = 4;
// Where slabs may pass the limit, those on their way back must still not fill the device.
constexpr size_t kMostCapsReleasing = 2;

}  // namespace

Block* Pool::take_slowly(const Need& need, Turn& turn, Shortage& shortage) {
  Block* block = find_or_grow(need, turn, shortage);
  supply.releaser->finish_in_background();
  return block;
}

// In order: a finished block of this size; free space; new memory; a stream wait; eviction.
Block* Pool::find_or_grow(const Need& need, Turn& turn, Shortage& shortage) {
  shortage = Shortage::room;
  ordering.poll();
  if (need.direct) return take_by_evicting(need, turn, shortage);

  const size_t size = block_size_for(need.size);
  if (Bin* bin = bins_by_size_.find(size)) {
    collect(*bin, true);
    if (Block* block = take_cached(*bin, need)) return block;
  }

  if ((need.stream || !capped_) && is_too_long(backlog_of(need), need)) {
    collect();
    if (const Backlog backlog = backlog_of(need); is_too_long(backlog, need)) {
      if (!stream_ordered(need)) return shortage = Shortage::backlog, nullptr;
      if (backlog.usable) return take_after_wait(backlog.usable, need);
    }
  }

  if (Block* block = carve_best(need.size, largest_slab_for(size))) return block;
  collect();
  dissolve();
  if (Block* block = carve_best(need.size, largest_slab_for(size))) return block;
  if (Block* block = take_similar(need)) return block;
  if (Block* block = grow(need, supply.room(), turn, shortage)) return block;

  if (Bin* bin = bins_by_size_.find(size))
    for (Block* pending = bin->oldest; pending; pending = pending->in_bin.newer)
      if (Ordering::has_events(*pending)) {
        if (Block* block = take_after_wait(pending, need)) return block;
        break;
      }
  return take_by_evicting(need, turn, shortage);
}

Block* Pool::take_after_wait(Block* pending, const Need& need) {
  if (!stream_ordered(need)) return nullptr;
  if (!ordering.fenced(*pending) && !ordering.raise_fence()) return nullptr;
  ordering.hand_over(*pending, *need.stream);
  return &reuse_pending(*pending);
}

// Where sizes vary and the GPU is behind, another block from this stream saves growing. It may
// take in the free space after it, but cannot give up any part while it has work queued.
Block* Pool::take_similar(const Need& need) {
  if (!stream_ordered(need)) return nullptr;
  const size_t size = block_size_for(need.size);
  const size_t largest = size + std::min(2 * size, tolerable_waste(size));
  Block* best = nullptr;
  size_t best_reach = kUnlimited;
  for (Bin* bin : stocked_) {
    Block* block = bin->size <= largest ? bin->lanes.find(need.stream->id) : nullptr;
    if (!block || !admits(size - std::min(size, block->size))) continue;
    const size_t reach = block->size + supply.arena.free_after(*block);
    if (reach >= need.size && reach < best_reach) best = block, best_reach = reach;
  }
  if (!best) return nullptr;
  reuse_pending(*best);
  if (best->size < size) {
    counts.held.now -= best->size;
    supply.arena.extend(*best, size);
    counts.held.add(best->size);
    --best->bin->members;
    join_bin(*best);
  }
  return best;
}

Block* Pool::take_by_evicting(const Need& need, Turn& turn, Shortage& shortage) {
  collect();
  dissolve();
  const size_t size = block_size_for(need.size);
  const size_t under_limit = config.limits_blocks ? config.limit - counts.held.now : 0;
  // A small block would pin a large slab, and the frame that it was for would overdraw far more.
  if (size <= std::min(kSmallRequest, under_limit) && !need.direct)
    if (Block* block = grow(need, under_limit, turn, shortage)) return block;

  // Reshaping is cheap for a source that remaps. For the others it stalls the device.
  const bool any_slab = config.fixed || !remaps(config.source.type);
  if (!need.direct)
    if (Block* block = carve_best(need.size, any_slab ? kUnlimited : largest_slab_for(size)))
      return block;
  if (config.fixed) return nullptr;

  if (need.direct)
    if (Block* block = grow(need, supply.room(), turn, shortage)) return block;
  if (shortage == Shortage::releasing) return nullptr;
  const bool refused = shortage == Shortage::source;
  const std::vector<Block*> free_blocks = supply.arena.free_blocks();
  size_t reachable = supply.room();
  for (Block* free : free_blocks)
    reachable += supply.releasable(free->address, free->size, *free->slab);
  if (reachable >= need.size + supply.overdraft() || under_limit >= need.size) {
    for (Block* free : free_blocks) {
      if (!refused && supply.room() >= size) break;
      supply.release(*free, refused ? kUnlimited : size - supply.room(), turn);
    }
    const size_t room = std::max(supply.room(), under_limit);
    if (Block* block = grow(need, room, turn, shortage)) return block;
  }
  if (need.direct) return nullptr;
  if (Block* block = carve_best(need.size, kUnlimited)) return block;
  return carve(supply.arena.any_fit(need.size), need.size);
}

// Waste inside a slab is lost to later requests, so there may be little of it near the cap.
size_t Pool::tolerable_waste(size_t size) const {
  return (config.limit - std::min(config.limit, counts.held.now + size)) / 32;
}

size_t Pool::largest_slab_for(size_t size) const {
  const size_t loosest = std::min(size, kUnlimited / kLoosestFit) * kLoosestFit;
  return remaps(config.source.type) ? std::min(loosest, size + tolerable_waste(size)) : loosest;
}

Block* Pool::carve(Block* free, size_t size) {
  if (!free || !admits(block_size_for(size))) return nullptr;
  ++counts.cache_hits;
  return &adopt(*free, size);
}

Block& Pool::adopt(Block& free, size_t size) {
  Block& block = supply.arena.carve(free, block_size_for(size), size);
  blocks_by_address_.set(block.address, &block);
  block.pool = this;
  join_bin(block);
  return hold(block);
}

void Pool::join_bin(Block& block) {
  Bin& bin = bins_[block.size];
  bin.size = block.size;
  ++bin.members;
  bins_by_size_.set(block.size, &bin);
  block.bin = &bin;
}

Block* Pool::grow(const Need& need, size_t room, Turn& turn, Shortage& shortage) {
  shortage = Shortage::room;
  if (config.fixed || room < need.size) return nullptr;
  const size_t size = block_size_for(need.size);
  const bool shared = !need.direct && size <= kSmallRequest && !remaps(config.source.type);

  size_t step = size;
  if (shared) {
    step = std::max(size, round_up(std::min(kSmallSlab, config.limit / 16), kAlignment));
  } else if (!need.direct) {
    // Sizes vary, so leave room for a larger one.
    if (has_near_miss(size)) {
      const size_t largest = std::max(size, counts.largest_request);
      const size_t extra =
          std::min({size / 8, largest + largest / 32 - size, tolerable_waste(size)});
      step += extra / kAlignment * kAlignment;
    }
    shed_outgrown_slabs(size, turn);
  }

  const size_t releasing = supply.releaser->under_way();
  if (!config.limits_blocks) {
    room = supply.room_at_once();
  } else if (releasing / kMostCapsReleasing > config.limit) {
    return shortage = Shortage::releasing, nullptr;
  } else if (releasing > config.limit && !shared) {
    step = room;  // the device is not taking slabs back, so this one must serve any size
  }
  if (room < std::min(size, supply.room())) return shortage = Shortage::releasing, nullptr;
  Block* free = supply.add_slab(std::min(step, room), shared, turn);
  if (!free && step > size) free = supply.add_slab(std::min(size, room), shared, turn);
  if (free) return &adopt(*free, need.size);
  shortage = releasing ? Shortage::releasing : Shortage::source;
  return nullptr;
}

bool Pool::has_near_miss(size_t size) const {
  const auto just_too_small = [&](const Bin* bin) {
    return bin->size >= size / 2 && bin->size < size;
  };
  return supply.arena.has_fitted_free_between(size / 2, size) ||
         std::any_of(stocked_.begin(), stocked_.end(), just_too_small);
}

// Trades idle slabs for the larger one that is about to be added, once they are an eighth on top of
// the most that was ever needed. Slabs only get larger this way, so the trading comes to an end.
void Pool::shed_outgrown_slabs(size_t size, Turn& turn) {
  const size_t needed = std::max(counts.held.peak, counts.held.now + size);
  const size_t allowed = std::max(config.initial, needed + needed / 8);
  const auto bloated = [&] { return supply.in_slabs() + size > allowed; };
  if (!bloated()) return;
  for (Block* free : supply.arena.free_blocks()) {
    if (free->slab->shared || free->size >= size || !bloated()) break;
    if (free->size == free->slab->size) supply.release(*free, kUnlimited, turn);
  }
}

void Pool::put(Block& block, Turn& turn) {
  Bin& bin = *block.bin;
  if (!bin.stocked) stocked_.push_back(&bin), bin.stocked = true;

  if (!ordering.known_finished(block)) {
    block.state = State::pending;
    block.lane = ordering.lane_of(block);
    bin.add_pending(block);
    counts.pending += block.size;
    return;
  }
  make_ready(block);
  if (block.direct) release_direct(block, turn);
}

void Pool::release_direct(Block& block, Turn& turn) {
  const uintptr_t address = block.address;
  block.bin->ready.pop_back();
  discard(block);
  try {
    supply.drop_spare(supply.release(*supply.arena.containing(address), kUnlimited, turn), turn);
  } catch (const Error&) {  // it stays reserved and idle, and the next trim tries again
  }
}

void Pool::make_ready(Block& block) {
  block.state = State::ready;
  block.bin->ready.push_back(&block);
  counts.held.now -= block.size;
  --counts.held_blocks.now;
}

void Pool::discard(Block& block) {
  --block.bin->members;
  blocks_by_address_.erase(block.address);
  supply.arena.give_back(block);
}

// Other requesters' blocks do not count: a stalled branch must not hold up the rest.
Pool::Backlog Pool::backlog_of(const Need& need) const {
  const size_t size = block_size_for(need.size), largest = size + tolerable_waste(size);
  Backlog backlog;
  if (!counts.pending) return backlog;
  for (const Bin* bin : stocked_) {
    if (bin->size < size / 2 || bin->size / 2 > size) continue;
    for (Block* block = bin->oldest; block; block = block->in_bin.newer) {
      if (block->origin != need.origin || !ordering.overdue(*block)) continue;
      ++backlog.count, backlog.bytes += block->size;
      backlog.on_own_stream += block->lane == need.origin && Ordering::has_events(*block);
      if (!Ordering::has_events(*block)) continue;
      const bool better = !backlog.usable || block->size < backlog.usable->size;
      if (better && block->size >= need.size && block->size <= largest) backlog.usable = block;
    }
  }
  return backlog;
}

// A stream can be made to wait for any other. The host waits only for the requester's own, as long
// as there is room under a cap.
bool Pool::is_too_long(const Backlog& backlog, const Need& need) const {
  if (backlog.count < kBacklog) return false;
  return stream_ordered(need) || backlog.on_own_stream >= kBacklog ||
         (!capped_ && backlog.bytes >= kUncappedBacklogBytes);
}

void Pool::collect(Bin& bin, bool one_is_enough) {
  for (Block *block = bin.oldest, *next; block; block = next) {
    next = block->in_bin.newer;
    if (one_is_enough && !bin.ready.empty() && !ordering.known_finished(*block)) break;
    if (!ordering.finished(*block)) continue;
    bin.remove_pending(*block);
    counts.pending -= block->size;
    make_ready(*block);
  }
}

void Pool::collect() {
  if (!counts.pending) return;
  ordering.poll();
  for (Bin* bin : stocked_) collect(*bin, false);
}

void Pool::clear_pending() {
  for (Bin* bin : stocked_)
    for (Block* block = bin->oldest; block; block = block->in_bin.newer)
      ordering.clear(*block, device);
  collect();
}

void Pool::dissolve(int64_t cutoff) {
  size_t still_stocked = 0;
  for (Bin* bin : stocked_) {
    size_t kept = 0;
    for (Block* block : bin->ready) {
      if (block->since <= cutoff)
        discard(*block);
      else
        bin->ready[kept++] = block;
    }
    bin->ready.resize(kept);
    bin->stocked = kept || bin->oldest;
    if (bin->stocked) stocked_[still_stocked++] = bin;
    if (!bin->members) {
      const size_t size = bin->size;
      bins_by_size_.erase(size);
      bins_.erase(size);
    }
  }
  stocked_.resize(still_stocked);
}

void Pool::trim(size_t idle_kept, size_t floor, int64_t cutoff, Turn& turn) {
  collect();
  dissolve(cutoff);
  const size_t target = std::max(floor, counts.held.now + idle_kept);
  const auto excess = [&](size_t size) { return size - std::min(size, target); };

  size_t released = 0;
  for (Block* free : supply.arena.free_blocks()) {
    const size_t in_slabs = supply.in_slabs();
    if (!excess(in_slabs)) break;
    if (free->since > cutoff) continue;
    const bool holds_the_floor = free->slab->shared && in_slabs - free->size < floor;
    if (holds_the_floor && !shrinks(config.source.type)) continue;
    released += supply.release(*free, excess(in_slabs), turn);
  }
  const size_t stale = supply.spare_since <= cutoff ? supply.spare() : released;
  supply.drop_spare(std::min(stale, excess(counts.reserved.now)), turn);
  if (floor) supply.top_up(turn);
}

Pool::Survey Pool::survey() {
  size_t largest_run = supply.spare(), releasable = supply.spare();
  Block* first = nullptr;
  size_t run = 0;
  const auto end_run = [&] {
    largest_run = std::max(largest_run, run);
    if (run) releasable += supply.releasable(first->address, run, *first->slab);
    run = 0;
  };
  supply.arena.for_each([&](Block& block) {
    const bool returns =
        block.state == State::free || block.state == State::ready || block.state == State::pending;
    if (run && (!returns || block.slab != first->slab || block.address != first->address + run))
      end_run();
    if (returns && !run) first = &block;
    if (returns) run += block.size;
  });
  end_run();
  return {largest_run, releasable};
}

size_t Pool::largest_possible(size_t room_elsewhere, bool direct) {
  const auto [largest_run, releasable] = survey();
  if (config.fixed && counts.reserved.now) return largest_run;

  const size_t available = supply.source->memory_info().available + supply.releaser->bytes();
  if (config.limits_blocks)
    return std::min(config.limit - counts.in_use.now - counts.set_aside,
                    std::max(largest_run, releasable + available));
  const size_t room =
      std::min({supply.own_room(), supply.total_room() + room_elsewhere, available});
  return std::max(direct ? 0 : largest_run, releasable + room);
}

bool Pool::has_at_hand(size_t size) const {
  const Bin* bin = bins_by_size_.find(block_size_for(size));
  if (!admits(block_size_for(size))) return false;
  if (bin && (!bin->ready.empty() || bin->oldest)) return true;
  return std::max(supply.arena.largest_free(), supply.spare()) >= size;
}

size_t Pool::largest_cached() const {
  size_t largest = 0;
  for (const Bin* bin : stocked_)
    if (!bin->ready.empty()) largest = std::max(largest, bin->size);
  return largest;
}

void Pool::validate() {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw std::logic_error(std::string("the pool's books are wrong: ") + what);
  };
  size_t by_state[6] = {}, in_slabs = 0, listed = 0;
  uintptr_t end = 0;
  supply.arena.for_each([&](Block& block) {
    require(block.address >= end && block.address % kAlignment == 0, "blocks overlap");
    require((at(block.address) == &block) == (block.state != State::free), "address index");
    require(block.state != State::ready || ordering.known_finished(block), "ready too soon");
    end = block.address + block.size;
    by_state[size_t(block.state)] += block.size;
    in_slabs += block.size;
  });
  for (const Bin* bin : stocked_) {
    listed += bin->ready.size() * bin->size;
    for (const Block* block = bin->oldest; block; block = block->in_bin.newer) listed += bin->size;
  }
  const auto bytes = [&](State state) { return by_state[size_t(state)]; };
  require(listed == bytes(State::ready) + bytes(State::pending), "cached blocks");
  require(counts.in_use.now == bytes(State::live) + bytes(State::retiring), "in use");
  require(counts.pending == bytes(State::pending), "pending");
  require(counts.set_aside == bytes(State::set_aside), "set aside");
  require(counts.held.now == counts.in_use.now + counts.pending + counts.set_aside, "held");
  require(supply.in_slabs() == in_slabs, "reserved");
  require(counts.held.now <= counts.reserved.now && counts.reserved.now <= config.limit, "cap");
}

}  // namespace holopool
