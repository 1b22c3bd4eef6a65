// The allocation policy for one kind of memory: which block serves a request, when to grow, and
// what to give back. It never sleeps; the heap does that, and its lock guards everything here.
#pragma once

#include <unordered_map>

#include "bin.h"
#include "ordering.h"
#include "supply.h"

namespace holopool {

struct Need {
  size_t size;
  const Stream* stream;  // null: the block must have no work queued on it
  uint64_t origin;
  bool direct;
};

enum class Shortage {
  backlog,    // this requester is too far ahead of the GPU to be given more
  releasing,  // its room is still taken by slabs on their way back to the source
  room,       // the caps leave none
  source,     // the device or the OS has none
};

class Pool {
 public:
  Pool(const PoolConfig& config, int device, Totals& totals, Ordering& ordering)
      : config(config),
        device(device),
        ordering(ordering),
        supply(this->config, device, counts, totals),
        capped_(std::min(config.limit, totals.limit) < kUnlimited) {}

  // A block in no list, or null with the reason in `shortage`.
  Block* take(const Need& need, Turn& turn, Shortage& shortage) {
    Bin* bin = bins_by_size_.find(block_size_for(need.size));
    if (bin && !need.direct)
      if (Block* block = take_cached(*bin, need)) return block;
    return take_slowly(need, turn, shortage);
  }

  // Takes back a block whose marks and fence are in place.
  void put(Block& block, Turn& turn);

  Block* at(uintptr_t address) const { return blocks_by_address_.find(address); }
  size_t block_size_for(size_t size) const {
    return round_up(config.block_size ? config.block_size : size, kAlignment);
  }

  // Moves pending blocks whose work has finished to their ready lists.
  void collect();
  // After a wait for its whole device.
  void clear_pending();
  // Merges the ready blocks that have been idle since `cutoff` into free space.
  void dissolve(int64_t cutoff = INT64_MAX);

  // Gives back memory idle since `cutoff`, beyond `idle_kept` and not below `floor` reserved.
  void trim(size_t idle_kept, size_t floor, int64_t cutoff, Turn& turn);
  // What there will be once pending work has finished.
  struct Survey {
    size_t largest_run, releasable;
  };
  Survey survey();
  size_t largest_possible(size_t room_elsewhere, bool direct);
  bool has_at_hand(size_t size) const;
  size_t largest_cached() const;
  void validate();

  const PoolConfig config;
  const int device;
  Ordering& ordering;
  Counts counts;
  Supply supply;

 private:
  // The CPU can write to every other kind at any time, so stream order does not protect those.
  bool stream_ordered(const Need& need) const {
    return need.stream && config.kind == Kind::device;  // step: host completion
  }

  // With no overdraft, whatever fits in the slabs fits under the limit.
  bool admits(size_t size) const {
    return !supply.overdraft() || counts.held.now + size <= config.limit;
  }

  Block* take_cached(Bin& bin, const Need& need) {
    Block* block = stream_ordered(need) ? bin.lanes.find(need.stream->id) : nullptr;
    if (block) return &reuse_pending(*block);
    if (bin.ready.empty() || !admits(bin.size)) return nullptr;
    block = bin.ready.back();
    bin.ready.pop_back();
    ++counts.cache_hits;
    return &hold(*block);
  }
  Block& hold(Block& block) {
    counts.held.add(block.size);
    counts.held_blocks.add(1);
    return block;
  }
  Block& reuse_pending(Block& block) {
    block.bin->remove_pending(block);
    counts.pending -= block.size;
    ++counts.cache_hits;
    return block;
  }

  [[gnu::noinline]] Block* take_slowly(const Need& need, Turn& turn, Shortage& shortage);
  Block* find_or_grow(const Need& need, Turn& turn, Shortage& shortage);
  Block* take_after_wait(Block* pending, const Need& need);
  Block* take_similar(const Need& need);
  Block* take_by_evicting(const Need& need, Turn& turn, Shortage& shortage);
  Block* carve(Block* free, size_t size);
  Block* carve_best(size_t size, size_t largest_slab) {
    return carve(supply.arena.best_fit(size, largest_slab), size);
  }
  Block& adopt(Block& free, size_t size);
  void join_bin(Block& block);
  bool has_near_miss(size_t size) const;
  Block* grow(const Need& need, size_t room, Turn& turn, Shortage& shortage);
  void shed_outgrown_slabs(size_t size, Turn& turn);
  size_t tolerable_waste(size_t size) const;
  size_t largest_slab_for(size_t size) const;

  // The requester's own pending blocks of about this size, and the oldest that would serve it.
  struct Backlog {
    size_t count = 0, bytes = 0;
    size_t on_own_stream = 0;  // how many wait for that stream alone
    Block* usable = nullptr;
  };
  Backlog backlog_of(const Need& need) const;
  bool is_too_long(const Backlog& backlog, const Need& need) const;

  void collect(Bin& bin, bool one_is_enough);
  void make_ready(Block& block);
  void discard(Block& block);
  [[gnu::noinline]] void release_direct(Block& block, Turn& turn);

  const bool capped_;
  std::unordered_map<size_t, Bin> bins_;
  FlatMap<Bin> bins_by_size_;
  FlatMap<Block> blocks_by_address_;
  std::vector<Bin*> stocked_;
};

}  // namespace holopool
