#include "arena.h"

#include <algorithm>

namespace holopool {
namespace {

bool are_free_neighbours(const Block& first, const Block& second) {
  return first.state == State::free && second.state == State::free && first.slab == second.slab &&
         first.address + first.size == second.address;
}

// A partition's free space takes in common space beside it, but only a smaller piece. Otherwise one
// small temporary would claim the rest of a slab that many partitions could share.
bool may_merge(const Block& first, const Block& second) {
  const auto takes_in = [](const Block& own, const Block& other) {
    return other.partition == kCommon && other.size <= own.size;
  };
  return are_free_neighbours(first, second) && (first.partition == second.partition ||
                                                takes_in(first, second) || takes_in(second, first));
}

}  // namespace

void Arena::list(Block& block) {
  free_[block.partition][block.slab->for_any_size].insert(key_of(block));
  if (block.size == block.slab->size)
    idle_slabs_.insert(key_of(block));
  else
    stranded_ += block.size;
}

void Arena::unlist(Block& block) {
  FreeLists& lists = free_[block.partition];
  lists[block.slab->for_any_size].erase(key_of(block));
  if (block.partition != kCommon && lists[false].empty() && lists[true].empty())
    free_.erase(block.partition);
  if (block.size == block.slab->size)
    idle_slabs_.erase(key_of(block));
  else
    stranded_ -= block.size;
}

Block& Arena::insert_free(uintptr_t address, size_t size, const BlockInSlab& like) {
  BlockInSlab& entry = blocks_[address];
  entry.slab = like.slab;
  Block& block = entry.block;
  block.address = address;
  block.size = size;
  block.slab = entry.slab.get();
  block.idle_since = like.block.idle_since;
  block.partition = like.block.partition;
  list(block);
  return block;
}

Block& Arena::add(uintptr_t address, size_t size, bool for_any_size, int64_t now) {
  BlockInSlab like{{}, std::make_shared<Slab>(Slab{address, size, for_any_size})};
  like.block.idle_since = now;
  return insert_free(address, size, like);
}

// `find` gives the best block of one partition's lists, or null.
template <typename Find>
Block* Arena::smallest_for(uint64_t partition, Find find) const {
  Block* const common = find(free_.begin()->second);
  const auto lists = partition == kCommon ? free_.end() : free_.find(partition);
  Block* const own = lists == free_.end() ? nullptr : find(lists->second);
  return own && (!common || own->size <= common->size) ? own : common;
}

Block* Arena::best_fit(size_t size, size_t largest_slab, uint64_t partition) const {
  const FreeKey smallest{size, 0, nullptr};
  return smallest_for(partition, [&](const FreeLists& lists) {
    auto fitted = lists[false].lower_bound(smallest);
    for (int looked = 0; looked < 16 && fitted != lists[false].end(); ++looked, ++fitted)
      if (fitted->block->slab->size <= largest_slab) return fitted->block;
    const auto general = lists[true].lower_bound(smallest);
    return general == lists[true].end() ? nullptr : general->block;
  });
}

Block* Arena::any_fit(size_t size, uint64_t partition, bool as_a_last_resort) const {
  const size_t gap = as_a_last_resort ? std::min(size, alignment_ - kAlignment) : 0;
  return smallest_for(partition, [&](const FreeLists& lists) {
    Block* best = nullptr;
    for (const auto& keys : lists) {
      auto key = keys.lower_bound({size - gap, 0, nullptr});
      while (key != keys.end() && key->block->size < size) ++key;
      if (key != keys.end() && (!best || key->block->size < best->size)) best = key->block;
    }
    return best;
  });
}

Block& Arena::carve(Block& free, size_t size, size_t needed) {
  const BlockInSlab& entry = blocks_[free.address];
  if (const size_t gap = gap_before(free); gap && free.size - gap >= needed) {
    Block& aligned = insert_free(free.address + gap, free.size - gap, entry);
    unlist(free);
    free.size = gap;
    list(free);
    return carve(aligned, size, needed);
  }
  if (free.size > size) insert_free(free.address + size, free.size - size, entry);
  unlist(free);
  free.size = std::min(free.size, size);
  free.state = State::ready;
  return free;
}

size_t Arena::free_after(const Block& block) {
  const Block* next = containing(block.address + block.size);
  const bool is_usable = next && next->state == State::free && next->slab == block.slab &&
                         (next->partition == kCommon || next->partition == block.partition);
  return is_usable ? next->size : 0;
}

void Arena::extend(Block& block, size_t size) {
  const size_t extra = std::min(size - block.size, free_after(block));
  if (!extra) return;
  Block& next = *containing(block.address + block.size);
  block.size += extra;
  remove(next, next.address, extra);
}

// Neither block may be listed.
void Arena::absorb_next(Position at) {
  Block &first = at->second.block, &second = std::next(at)->second.block;
  if (first.partition == kCommon)
    first.partition = second.partition;
  else if (second.partition != kCommon && second.partition != first.partition)
    first.partition = kMixedPartitions;  // step: mixed partitions
  first.size += second.size;
  first.idle_since = std::max(first.idle_since, second.idle_since);
  blocks_.erase(std::next(at));
}

Block& Arena::give_back(Block& block) {
  block.state = State::free;
  const auto block_at = [](Position at) -> Block& { return at->second.block; };
  for (Position at = blocks_.find(block.address);;) {
    if (std::next(at) != blocks_.end() && may_merge(block_at(at), block_at(std::next(at)))) {
      unlist(block_at(std::next(at)));
    } else if (at != blocks_.begin() && may_merge(block_at(std::prev(at)), block_at(at))) {
      unlist(block_at(--at));
    } else {
      list(block_at(at));
      return block_at(at);
    }
    absorb_next(at);
  }
}

void Arena::merge_idle_slabs() {
  if (!has_partitions()) return;
  std::vector<Block*> firsts;
  for (Block* free : free_blocks())
    if (free->address == free->slab->address) firsts.push_back(free);
  for (Block* first : firsts) {
    const Position at = blocks_.find(first->address);
    Position last = at;
    while (std::next(last) != blocks_.end() &&
           are_free_neighbours(last->second.block, std::next(last)->second.block))
      ++last;
    if (last->first + last->second.block.size != first->address + first->slab->size) continue;
    unlist(*first);
    while (first->size < first->slab->size) {
      unlist(std::next(at)->second.block);
      absorb_next(at);
    }
    list(*first);
  }
}

void Arena::remove(Block& free, uintptr_t address, size_t size) {
  unlist(free);
  const auto node = blocks_.extract(free.address);
  const uintptr_t begin = free.address, end = begin + free.size;
  if (begin < address) insert_free(begin, address - begin, node.mapped());
  if (address + size < end) insert_free(address + size, end - address - size, node.mapped());
}

Block* Arena::containing(uintptr_t address) {
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  Block& block = std::prev(after)->second.block;
  return address - block.address < block.size ? &block : nullptr;
}

std::vector<Block*> Arena::free_blocks(size_t most) const {
  std::vector<Block*> blocks;
  for (const bool for_any_size : {false, true})
    for (const auto& [partition, lists] : free_) {
      const std::set<FreeKey>& keys = lists[for_any_size];
      for (auto key = most < keys.size() ? std::prev(keys.end(), most) : keys.begin();
           key != keys.end(); ++key)
        blocks.push_back(key->block);
    }
  return blocks;
}

size_t Arena::largest_free() const {
  size_t largest = 0;
  for (const auto& [partition, lists] : free_)
    for (const auto& keys : lists)
      if (!keys.empty()) largest = std::max(largest, keys.rbegin()->size);
  return largest;
}

bool Arena::has_fitted_free_between(size_t low, size_t high, uint64_t partition) const {
  return smallest_for(partition, [&](const FreeLists& lists) {
    const auto found = lists[false].lower_bound({low, 0, nullptr});
    return found != lists[false].end() && found->size < high ? found->block : nullptr;
  });
}

}  // namespace holopool
