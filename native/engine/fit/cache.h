// A subheap's freed blocks, in a bin for each size, so that a steady pipeline reuses its blocks
// with no search. A block is pending until its GPU work has finished, and then ready. The cache
// says which blocks a request can safely have, and leaves it to the subheap to say which fit. The
// heap's lock guards it.
#pragma once

#include <map>
#include <optional>

#include "bin.h"
#include "engine/ledger/counts.h"
#include "engine/ordering/ordering.h"
#include "errors.h"

namespace holopool {

// How early a search stops, so that its request can wait for blocks that Holoscan is about to
// release. See heap/late_releases.h.
enum class LateReleaseWait {
  none,
  before_growing,  // it may use the memory that is reserved already
  before_carving,  // if blocks of this size exist, it may take only a cached one
};

// What a subheap needs to know of a request.
struct BlockNeed {
  // Origins that no stream's id can equal.
  static constexpr uint64_t kRequesterOrigin = uint64_t{1} << 63, kReservationOrigin = UINT64_MAX;

  size_t size;
  const Stream* stream;  // of the block's first use. If null, the block must have no queued work
  // Whose backlog the block will count towards: that stream's id, or else the requester's label.
  uint64_t origin;
  bool direct;
  LateReleaseWait late_release_wait = LateReleaseWait::none;
  uint64_t partition = kCommon;
  int64_t period = 0;         // of the operator that asks, if it is known to tick periodically
  bool fits_exactly = false;  // as in Request
  bool may_wait_for_better_fit = true;  // whether it would still wait for a better fit than a hole
  bool may_wait_for_trade = true;       // whether it may still be told `Shortage::trading`
};

// A request's upkeep must not grow with the subheap, so a request does all of it only when it would
// otherwise fail.
enum class Effort { some, all };

class Cache {
 public:
  Cache(Kind kind, bool capped, Counts& counts, Ordering& ordering)
      : kind_(kind), capped_(capped), counts_(counts), ordering_(ordering) {}

  // `enrol` is for a block that was just carved, and `resize` for a held block whose size has
  // changed.
  void enrol(Block& block);
  void resize(Block& block, size_t old_size);

  // A block of this size that needs no wait, or null.
  Block* take(size_t size, const BlockNeed& need) {
    Bin* bin = find_bin(size, need.partition);
    if (!bin) return nullptr;
    if (Block* block = on_stream(*bin, need)) return &take_pending(*block);
    if (bin->ready.empty()) return nullptr;
    Block& block = *bin->ready.back();
    bin->ready.pop_back();
    INVARIANT(block.state == State::ready && ordering_.known_finished(block));
    ++counts_.cache_hits;
    counts_.held.add(block.size);
    counts_.held_blocks.add(1);
    return &block;
  }
  // Visits the pending blocks, of any size, that the need's stream can take with no wait.
  template <typename Visit>
  void for_each_on_stream(const BlockNeed& need, Visit visit) const {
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
  // Takes a pending block, and makes the need's stream wait for its work. Returns null if a wait on
  // a stream cannot make the block safe.
  Block* take_after_wait(Block* pending, const BlockNeed& need);
  Block* oldest_pending(size_t size, const BlockNeed& need) const;
  // As `take_after_wait`, for a block that awaits only the current batch's fence. It raises that
  // fence early if need be.
  Block* take_by_ending_the_batch(size_t size, const BlockNeed& need);

  // Whether the requester is too far ahead of the GPU to be given more memory. If so, `usable` is
  // the smallest of its pending blocks that is large enough, and at most `largest`.
  struct Backlog {
    bool too_long = false, needs_host_wait = false;
    Block* usable = nullptr;
  };
  Backlog backlog_of(const BlockNeed& need, size_t size, size_t largest);

  // Takes back a block whose marks and fence are in place.
  void put(Block& block);
  // Makes ready the pending blocks whose work has finished: all, or the first of a size.
  void collect(Effort effort = Effort::all);
  void collect_one(size_t size);
  // After a wait for a whole device, drops all that pending blocks await there. That is only for
  // the blocks that were freed before the wait began.
  void clear_pending(int device, int64_t wait_began = INT64_MAX);
  bool has_pending_since(int64_t cutoff) const;

  // Gives up ready blocks: those idle since `cutoff` that the partition may use, or the one that
  // was just put.
  std::vector<Block*> remove_idle(int64_t cutoff, Effort effort, std::optional<uint64_t> partition);
  void remove_newest(Block& block) {
    block.bin->ready.pop_back();
    --block.bin->members;
  }

  bool has(size_t size) const;
  // The number of a partition's blocks of this size, live ones included.
  size_t count_of(size_t size, uint64_t partition) const;
  bool has_size_between(size_t low, size_t high) const;
  size_t largest_ready() const;
  size_t bytes() const;
  // The labels of the operators whose own streams the oldest pending blocks wait for.
  std::vector<uint32_t> awaited_operators() const;
  // The bytes that are pending because the GPU is behind, and not because fences are raised in
  // batches.
  size_t lagging() const;
  // Only device memory can be reused in stream order. The CPU can write to every other kind at any
  // time.
  bool stream_ordered(const BlockNeed& need) const {
    return need.stream && kind_ == Kind::device;  // step: host completion
  }

 private:
  // Two bins may get the same key. One of them is then not found, which only costs a search.
  static uint64_t key_of(size_t size, uint64_t partition) {
    return size + partition * 0xD6E8FEB86659FD93ull;
  }
  Bin* find_bin(size_t size, uint64_t partition = kCommon) const {
    Bin* const bin = bins_by_key_.find(key_of(size, partition));
    return bin && bin->size == size ? bin : nullptr;
  }
  Block* on_stream(const Bin& bin, const BlockNeed& need) const {
    return stream_ordered(need) ? bin.lanes.find(need.stream->id) : nullptr;
  }
  Backlog count_backlog(const BlockNeed& need, size_t size, size_t largest) const;
  void collect(Bin& bin, bool one_is_enough, Effort effort);
  bool collect(Block& block);
  void make_ready(Block& block);
  void join_bin(Block& block);

  const Kind kind_;
  const bool capped_;
  Counts& counts_;
  Ordering& ordering_;
  std::map<std::pair<size_t, uint64_t>, Bin> bins_;  // by size and partition
  FlatMap<Bin> bins_by_key_;
  std::vector<Bin*> stocked_;
};

}  // namespace holopool
