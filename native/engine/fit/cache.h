// The freed blocks of one pool, and when each is safe to hand out again. It has no say in whether a
// block is a good fit: that is the pool's job. The heap's lock guards it.
#pragma once

#include <unordered_map>

#include "bin.h"
#include "engine/ledger/counts.h"
#include "engine/ordering/ordering.h"
#include "errors.h"

namespace holopool {

struct Need {
  size_t size;
  const Stream* stream;  // null: the block must have no work queued on it
  uint64_t origin;
  bool direct;
  // Blocks may be about to come back. So it takes no more memory, or only what is reserved.
  enum class Hesitates { never, to_grow, to_take_more } hesitates = Hesitates::never;
};

// A request's upkeep must not grow with the pool, so until it is about to fail it does only some.
enum class Effort { some, all };

class Cache {
 public:
  Cache(Kind kind, bool capped, Counts& counts, Ordering& ordering)
      : kind_(kind), capped_(capped), counts_(counts), ordering_(ordering) {}

  // For a block that is newly carved, and for a held one whose size has changed.
  void enrol(Block& block);
  void resize(Block& block, size_t old_size);

  // A block of this size that needs no wait. A pending one is held already, so `may_hold_more`
  // concerns only the others.
  Block* take(size_t size, const Need& need, bool may_hold_more) {
    Bin* bin = bins_by_size_.find(size);
    if (!bin) return nullptr;
    if (Block* block = on_stream(*bin, need)) return &take_pending(*block);
    if (bin->ready.empty() || !may_hold_more) return nullptr;
    Block& block = *bin->ready.back();
    bin->ready.pop_back();
    INVARIANT(block.state == State::ready && ordering_.known_finished(block));
    ++counts_.cache_hits;
    counts_.held.add(block.size);
    counts_.held_blocks.add(1);
    return &block;
  }
  // Blocks of any size that this need can take with no wait, by `take_pending`.
  template <typename Visit>
  void for_each_on_stream(const Need& need, Visit visit) const {
    for (const Bin* bin : stocked_)
      if (Block* block = on_stream(*bin, need)) visit(*block);
  }
  Block& take_pending(Block& block) {
    INVARIANT(block.state == State::pending);
    block.bin->remove_pending(block);
    counts_.pending -= block.size;
    ++counts_.cache_hits;
    return block;
  }
  // A pending block, for which the need's stream is made to wait. Null if a stream cannot.
  Block* take_after_wait(Block* pending, const Need& need);
  Block* oldest_pending(size_t size, const Need& need) const;
  // The same for one that awaits only this batch's fence, which is raised early if need be.
  Block* take_by_ending_the_batch(size_t size, const Need& need);

  // Whether the requester is too far ahead of the GPU to be given more memory. If it is, `usable`
  // is the smallest of its pending blocks that is large enough, and at most `largest`.
  struct Backlog {
    bool too_long = false, needs_host_wait = false;
    Block* usable = nullptr;
  };
  Backlog backlog_of(const Need& need, size_t size, size_t largest);

  // Takes back a block whose marks and fence are in place.
  void put(Block& block);
  // Makes ready the pending blocks whose work has finished: all, or the first of a size.
  void collect(Effort effort = Effort::all);
  void collect_one(size_t size);
  // After a wait for that whole device.
  void clear_pending(int device);

  // Gives up ready blocks: those idle since `cutoff`, or the one that was just put.
  std::vector<Block*> remove_idle(int64_t cutoff, Effort effort);
  void remove_newest(Block& block) {
    block.bin->ready.pop_back();
    --block.bin->members;
  }

  bool has(size_t size) const;
  size_t count_of(size_t size) const;  // live ones too
  bool has_size_between(size_t low, size_t high) const;
  size_t largest_ready() const;
  size_t bytes() const;
  // The labels of the operators whose own streams the oldest pending blocks wait for.
  std::vector<uint32_t> awaited_operators() const;
  // What is pending because the GPU is behind, and not because fences are raised in batches.
  size_t lagging() const;
  // The CPU can write to every other kind at any time, so stream order does not protect those.
  bool stream_ordered(const Need& need) const {
    return need.stream && kind_ == Kind::device;  // step: host completion
  }

 private:
  Block* on_stream(const Bin& bin, const Need& need) const {
    return stream_ordered(need) ? bin.lanes.find(need.stream->id) : nullptr;
  }
  Backlog count_backlog(const Need& need, size_t size, size_t largest) const;
  void collect(Bin& bin, bool one_is_enough, Effort effort);
  bool collect(Block& block);
  void make_ready(Block& block);
  void join_bin(Block& block);

  const Kind kind_;
  const bool capped_;
  Counts& counts_;
  Ordering& ordering_;
  std::unordered_map<size_t, Bin> bins_;
  FlatMap<Bin> bins_by_size_;
  std::vector<Bin*> stocked_;
};

}  // namespace holopool
