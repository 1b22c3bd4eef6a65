// A subheap's idle memory: taking blocks back, releasing memory, and saying how much room is left.
#include <algorithm>
#include <stdexcept>

#include "subheap.h"

namespace holopool {
namespace {

// The bounds of `Effort::some`: the free blocks that it looks at, and the bytes that it gives back
// at once to the OS and from a CUDA memory pool.
constexpr size_t kFewBlocks = 32, kBytesAtOnce = 2 << 20, kSpareAtOnce = 64 << 20;
// To release smaller pieces among many blocks would cut slabs into more mappings than the OS
// allows.
constexpr size_t kLeastPiece = 128 << 10, kManyBlocks = 1024;

}  // namespace

void Subheap::put(Block& block, HeapLock& lock, bool keeps_nothing) {
  if (block.state == State::set_aside) counts.set_aside -= block.size;
  cache.put(block);
  if (block.state == State::ready && (block.direct || (keeps_nothing && !config.fixed)))
    release_at_once(block, lock);
}

void Subheap::release_at_once(Block& block, HeapLock& lock) {
  const bool is_direct = block.direct;
  cache.remove_newest(block);
  Block& free = discard(block);
  if (!is_direct && free.size < std::min(kLeastPiece, free.slab->size)) return;
  try {
    budget.drop_spare(budget.release(free, kUnlimited, lock), lock);
  } catch (const Error&) {  // it stays reserved and idle, and the next trim tries again
  }
}

Block& Subheap::discard(Block& block) {
  INVARIANT(block.state == State::ready && block.marks.empty());
  blocks_by_address_.erase(block.address);
  block.maker.reset();
  return budget.arena.give_back(block);
}

bool Subheap::coalesce(int64_t cutoff, Effort effort, std::optional<uint64_t> partition) {
  cache.collect(effort);
  const std::vector<Block*> idle = cache.remove_idle(cutoff, effort, partition);
  for (Block* block : idle) discard(*block);
  if (effort == Effort::all) budget.arena.merge_idle_slabs();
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

  size_t released = 0;
  const auto release_if_idle = [&](Block& free) {
    const size_t in_slabs = budget.in_slabs(), wanted = excess(in_slabs, kBytesAtOnce);
    if (!wanted || (in_steps && released >= kBytesAtOnce)) return false;
    const int64_t idle_since = free.idle_since;
    const bool holds_the_floor = free.slab->for_any_size && in_slabs - free.size < floor;
    const bool is_recent = idle_since + (in_steps ? free.slab->extra_delay : 0) > cutoff;
    if (is_recent || (holds_the_floor && !shrinks(config.source.type))) return true;
    const size_t bytes = budget.release(free, wanted, lock);
    if (in_steps && bytes) release_delay.note_release(bytes, idle_since);
    released += bytes;
    return true;
  };
  if (shrinks(config.source.type)) {
    const size_t least = counts.held_blocks.now > kManyBlocks ? kLeastPiece : 0;
    for (Block* free : budget.arena.free_blocks(in_steps ? kFewBlocks : kUnlimited))
      if (free->size >= std::min(least, free->slab->size) && !release_if_idle(*free)) break;
  } else {
    budget.arena.for_each_idle_slab(release_if_idle);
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
  if (config.block_size) return total <= config.limit - counts.in_use.now - counts.set_aside;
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
  const size_t room =
      std::min({budget.own_room(), budget.total_room() + room_elsewhere, available});
  return std::max(direct ? 0 : largest_stretch, releasable + room);
}

bool Subheap::has_at_hand(size_t size) const {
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
