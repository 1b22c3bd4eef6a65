// A subheap's freed blocks, in a bin for each size, so that a steady pipeline reuses its blocks
// with no search. A block is pending until its GPU work has finished, and then ready. The cache
// says which blocks a request can safely have, and leaves it to the subheap to say which fit. The
// heap's lock guards it.
#pragma once

#include <unordered_map>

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

  // A block of this size that needs no wait, or null. A pending block counts as held already, so
  // `may_hold_more` restricts only ready ones.
  Block* take(size_t size, const BlockNeed& need, bool may_hold_more) {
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
  // Drops all that the pending blocks await on a device, after a wait for that whole device.
  void clear_pending(int device);

  // Gives up ready blocks: those idle since `cutoff`, or the one that was just put.
  std::vector<Block*> remove_idle(int64_t cutoff, Effort effort);
  void remove_newest(Block& block) {
    block.bin->ready.pop_back();
    --block.bin->members;
  }

  bool has(size_t size) const;
  size_t count_of(size_t size) const;  // the blocks of this size, live ones included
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
  std::unordered_map<size_t, Bin> bins_;
  FlatMap<Bin> bins_by_size_;
  std::vector<Bin*> stocked_;
};

}  // namespace holopool
