// Carves slabs into blocks by best fit, and merges free neighbours again. It knows only addresses
// and sizes, and nothing of streams or caps. A slab that was sized for one request is listed apart
// from the general ones, so that small requests do not pin it. The heap's lock guards this class.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "engine/block.h"

namespace holopool {

// One piece of memory, as it was taken from a source.
struct Slab {
  uintptr_t address;
  size_t size;
  bool for_any_size;         // false if the slab was fitted to one request
  uintptr_t used_until = 0;  // no block has been handed out beyond this address
};

class Arena {
 public:
  // Blocks begin at multiples of `alignment`. The gap before one stays free.
  explicit Arena(size_t alignment) : alignment_(alignment) {}

  Block& add(uintptr_t address, size_t size, bool for_any_size, int64_t now);

  // The free block that fits best: from a fitted slab of at most `largest_slab` bytes, or else from
  // a slab for any size.
  Block* best_fit(size_t size, size_t largest_slab) const;
  // As a last resort: a free block that may be large enough only if alignment is ignored.
  Block* any_fit(size_t size) const;
  // Cuts a block of `size` bytes from a free one. At the end of a slab the block may be shorter,
  // but it has at least `needed` bytes.
  Block& carve(Block& free, size_t size, size_t needed);
  size_t free_after(const Block& block);
  void extend(Block& block, size_t size);  // into the free space after it
  void give_back(Block& block);
  // Forgets a part of a free block, which went back to its source.
  void remove(Block& free, uintptr_t address, size_t size);

  Block* containing(uintptr_t address);
  // The free blocks of fitted slabs and then of the others, each group smallest first. Only the
  // `most` largest of each group are listed.
  std::vector<Block*> free_blocks(size_t most = kUnlimited) const;
  std::vector<Block*> fitted_free_below(size_t size, size_t most) const;
  size_t count() const { return blocks_.size(); }
  size_t largest_free() const;
  bool has_fitted_free_between(size_t low, size_t high) const;

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& entry : blocks_) visit(entry.second.block);
  }

 private:
  struct BlockInSlab {
    Block block;
    std::shared_ptr<Slab> slab;
  };
  struct FreeKey {
    size_t size;  // counted from the block's first aligned address
    uintptr_t address;
    Block* block;
    bool operator<(const FreeKey& other) const {
      return size != other.size ? size < other.size : address < other.address;
    }
  };

  Block& insert_free(uintptr_t address, size_t size, std::shared_ptr<Slab> slab, int64_t since);
  size_t gap_before(const Block& free) const {
    return std::min(free.size, round_up(free.address, alignment_) - free.address);
  }
  FreeKey key_of(Block& free) const { return {free.size - gap_before(free), free.address, &free}; }
  void list(Block& block) { free_[block.slab->for_any_size].insert(key_of(block)); }
  void unlist(Block& block) { free_[block.slab->for_any_size].erase(key_of(block)); }

  const size_t alignment_;
  std::map<uintptr_t, BlockInSlab> blocks_;
  std::set<FreeKey> free_[2];  // by Slab::for_any_size
};

}  // namespace holopool
