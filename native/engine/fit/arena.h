// Carves slabs into blocks by best fit, and merges them again. It knows only geometry.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "engine/block.h"

namespace holopool {

struct Slab {
  uintptr_t address;
  size_t size;
  bool shared;               // for requests of any size; otherwise it was fitted to one request
  uintptr_t used_until = 0;  // no block has been handed out beyond it
};

class Arena {
 public:
  // Blocks begin at multiples of `alignment`. The gap before one stays free.
  explicit Arena(size_t alignment) : alignment_(alignment) {}

  Block& add(uintptr_t address, size_t size, bool shared, int64_t now);

  // The free block that fits best, from a shared slab or a fitted one of at most `largest_slab`.
  Block* best_fit(size_t size, size_t largest_slab) const;
  // As a last resort: one that fits only if it is not aligned.
  Block* any_fit(size_t size) const;
  // `needed` of the `size` bytes must be there: the end of a slab may fall short of a whole step.
  Block& carve(Block& free, size_t size, size_t needed);
  size_t free_after(const Block& block);
  void extend(Block& block, size_t size);  // into the free space after it
  void give_back(Block& block);
  // Forgets a part of a free block, which went back to its source.
  void remove(Block& free, uintptr_t address, size_t size);

  Block* containing(uintptr_t address);
  // Those of fitted slabs first, each smallest first. At most so many of each, the largest.
  std::vector<Block*> free_blocks(size_t most = kUnlimited) const;
  std::vector<Block*> fitted_free_below(size_t size, size_t most) const;  // likewise
  size_t count() const { return blocks_.size(); }
  size_t largest_free() const;
  bool has_fitted_free_between(size_t low, size_t high) const;

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& entry : blocks_) visit(entry.second.block);
  }

 private:
  struct Entry {
    Block block;
    std::shared_ptr<Slab> slab;
  };
  struct Key {
    size_t size;  // from its first aligned address
    uintptr_t address;
    Block* block;
    bool operator<(const Key& other) const {
      return size != other.size ? size < other.size : address < other.address;
    }
  };

  Block& insert_free(uintptr_t address, size_t size, std::shared_ptr<Slab> slab, int64_t since);
  size_t gap_before(const Block& free) const {
    return std::min(free.size, round_up(free.address, alignment_) - free.address);
  }
  Key key_of(Block& free) const { return {free.size - gap_before(free), free.address, &free}; }
  void list(Block& block) { free_[block.slab->shared].insert(key_of(block)); }
  void unlist(Block& block) { free_[block.slab->shared].erase(key_of(block)); }

  const size_t alignment_;
  std::map<uintptr_t, Entry> blocks_;
  std::set<Key> free_[2];  // by Slab::shared
};

}  // namespace holopool
