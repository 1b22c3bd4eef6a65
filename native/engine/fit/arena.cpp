#include "arena.h"

#include <algorithm>

namespace holopool {

Block& Arena::insert_free(uintptr_t address, size_t size, std::shared_ptr<Slab> slab,
                          int64_t since) {
  BlockInSlab& entry = blocks_[address];
  entry.slab = std::move(slab);
  Block& block = entry.block;
  block.address = address;
  block.size = size;
  block.slab = entry.slab.get();
  block.idle_since = since;
  list(block);
  return block;
}

Block& Arena::add(uintptr_t address, size_t size, bool for_any_size, int64_t now) {
  return insert_free(address, size, std::make_shared<Slab>(Slab{address, size, for_any_size}), now);
}

Block* Arena::best_fit(size_t size, size_t largest_slab) const {
  const FreeKey smallest{size, 0, nullptr};
  auto fitted = free_[false].lower_bound(smallest);
  for (int looked = 0; looked < 16 && fitted != free_[false].end(); ++looked) {
    if (fitted->block->slab->size <= largest_slab) return fitted->block;
    ++fitted;
  }
  const auto general = free_[true].lower_bound(smallest);
  return general == free_[true].end() ? nullptr : general->block;
}

Block* Arena::any_fit(size_t size) const {
  const FreeKey smallest{size - std::min(size, alignment_ - kAlignment), 0, nullptr};
  for (const auto& keys : free_)
    for (auto key = keys.lower_bound(smallest); key != keys.end(); ++key)
      if (key->block->size >= size) return key->block;
  return nullptr;
}

Block& Arena::carve(Block& free, size_t size, size_t needed) {
  const std::shared_ptr<Slab>& slab = blocks_[free.address].slab;
  if (const size_t gap = gap_before(free); gap && free.size - gap >= needed) {
    Block& aligned = insert_free(free.address + gap, free.size - gap, slab, free.idle_since);
    unlist(free);
    free.size = gap;
    list(free);
    return carve(aligned, size, needed);
  }
  if (free.size > size) insert_free(free.address + size, free.size - size, slab, free.idle_since);
  unlist(free);
  free.size = std::min(free.size, size);
  free.state = State::ready;
  return free;
}

size_t Arena::free_after(const Block& block) {
  const Block* next = containing(block.address + block.size);
  return next && next->state == State::free && next->slab == block.slab ? next->size : 0;
}

void Arena::extend(Block& block, size_t size) {
  const size_t extra = std::min(size - block.size, free_after(block));
  if (!extra) return;
  Block& next = *containing(block.address + block.size);
  block.size += extra;
  remove(next, next.address, extra);
}

void Arena::give_back(Block& block) {
  const auto merge = [this](auto low, auto high) {
    Block &first = low->second.block, &second = high->second.block;
    if (first.state != State::free || second.state != State::free) return false;
    if (first.slab != second.slab || first.address + first.size != second.address) return false;
    unlist(first);
    unlist(second);
    first.size += second.size;
    first.idle_since = std::max(first.idle_since, second.idle_since);
    blocks_.erase(high);
    return true;
  };
  block.state = State::free;
  auto at = blocks_.find(block.address);
  if (std::next(at) != blocks_.end()) merge(at, std::next(at));
  if (at != blocks_.begin()) {
    const auto before = std::prev(at);
    if (merge(before, at)) at = before;
  }
  list(at->second.block);
}

void Arena::remove(Block& free, uintptr_t address, size_t size) {
  const uintptr_t begin = free.address, end = begin + free.size;
  const int64_t since = free.idle_since;
  const auto slab = blocks_[begin].slab;
  unlist(free);
  blocks_.erase(begin);
  if (begin < address) insert_free(begin, address - begin, slab, since);
  if (address + size < end) insert_free(address + size, end - address - size, slab, since);
}

Block* Arena::containing(uintptr_t address) {
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  Block& block = std::prev(after)->second.block;
  return address - block.address < block.size ? &block : nullptr;
}

std::vector<Block*> Arena::free_blocks(size_t most) const {
  std::vector<Block*> blocks;
  for (const auto& keys : free_)
    for (auto key = most < keys.size() ? std::prev(keys.end(), most) : keys.begin();
         key != keys.end(); ++key)
      blocks.push_back(key->block);
  return blocks;
}

std::vector<Block*> Arena::fitted_free_below(size_t size, size_t most) const {
  std::vector<Block*> blocks;
  const std::set<FreeKey>& keys = free_[false];
  for (auto key = keys.lower_bound({size, 0, nullptr}); key != keys.begin() && most--;)
    blocks.push_back((--key)->block);
  return {blocks.rbegin(), blocks.rend()};
}

size_t Arena::largest_free() const {
  size_t largest = 0;
  for (const auto& keys : free_)
    if (!keys.empty()) largest = std::max(largest, keys.rbegin()->size);
  return largest;
}

bool Arena::has_fitted_free_between(size_t low, size_t high) const {
  const auto found = free_[false].lower_bound({low, 0, nullptr});
  return found != free_[false].end() && found->size < high;
}

}  // namespace holopool
