// Carves slabs into blocks by best fit, and merges free neighbours again. It knows addresses, sizes
// and partitions, and nothing of events or caps. A slab that was sized for one request is listed
// apart from the general ones, so that small requests do not pin it.
//
// Free space stays with the partition that last used it (see `Block::partition`). A request may
// have its own partition's space, or common space. The heap's lock guards this class.
#pragma once

#include <algorithm>
#include <array>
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
  bool is_initial = false;   // it is the pool's initial size
  int64_t extra_delay = 0;   // beyond the configured release delay; see release_delay.h
  uintptr_t used_until = 0;  // no block has been handed out beyond this address
};

class Arena {
 public:
  // Blocks begin at multiples of `alignment`. The gap before one stays free.
  explicit Arena(size_t alignment) : alignment_(alignment) {}

  Block& add(uintptr_t address, size_t size, bool for_any_size, int64_t now);

  // The free block that fits best: from a fitted slab of at most `largest_slab` bytes, or else from
  // a slab for any size.
  Block* best_fit(size_t size, size_t largest_slab, uint64_t partition) const;
  // The smallest free block that is large enough, whatever its slab. As a last resort, it may be
  // large enough only if alignment is ignored.
  Block* any_fit(size_t size, uint64_t partition, bool as_a_last_resort = false) const;
  // Cuts a block of `size` bytes from a free one. At the end of a slab the block may be shorter,
  // but it has at least `needed` bytes.
  Block& carve(Block& free, size_t size, size_t needed);
  size_t free_after(const Block& block);
  void extend(Block& block, size_t size);  // into the free space after it
  Block& give_back(Block& block);          // returns the free block that it is now a part of
  // Forgets a part of a free block, which went back to its source.
  void remove(Block& free, uintptr_t address, size_t size);
  // Makes one block of each slab that is all free but divided between partitions.
  void merge_idle_slabs();

  Block* containing(uintptr_t address);
  // The free blocks of fitted slabs and then of the others. Of each partition's blocks in a group,
  // the `most` largest are listed, smallest first.
  std::vector<Block*> free_blocks(size_t most = kUnlimited) const;
  // Visits the free blocks that are whole slabs, smallest first, until `visit` returns false. It
  // may remove the block that it is given.
  template <typename Visit>
  void for_each_idle_slab(Visit visit) const {
    for (auto key = idle_slabs_.begin(); key != idle_slabs_.end();)
      if (!visit(*(key++)->block)) return;
  }
  size_t count() const { return blocks_.size(); }
  size_t largest_free() const;
  bool has_fitted_free_between(size_t low, size_t high, uint64_t partition) const;
  bool has_partitions() const { return free_.size() > 1; }
  size_t stranded() const { return stranded_; }  // the free bytes in slabs that are partly in use

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& entry : blocks_) visit(entry.second.block);
  }

 private:
  struct BlockInSlab {
    Block block;
    std::shared_ptr<Slab> slab;
  };
  using Position = std::map<uintptr_t, BlockInSlab>::iterator;
  struct FreeKey {
    size_t size;  // counted from the block's first aligned address
    uintptr_t address;
    Block* block;
    bool operator<(const FreeKey& other) const {
      return size != other.size ? size < other.size : address < other.address;
    }
  };
  using FreeLists = std::array<std::set<FreeKey>, 2>;  // by Slab::for_any_size

  Block& insert_free(uintptr_t address, size_t size, const BlockInSlab& like);
  void absorb_next(Position at);
  template <typename Find>
  Block* smallest_for(uint64_t partition, Find find) const;
  size_t gap_before(const Block& free) const {
    return std::min(free.size, round_up(free.address, alignment_) - free.address);
  }
  FreeKey key_of(Block& free) const { return {free.size - gap_before(free), free.address, &free}; }
  void list(Block& block);
  void unlist(Block& block);

  const size_t alignment_;
  std::map<uintptr_t, BlockInSlab> blocks_;
  std::map<uint64_t, FreeLists> free_{{kCommon, {}}};  // by partition
  std::set<FreeKey> idle_slabs_;
  size_t stranded_ = 0;
};

}  // namespace holopool
