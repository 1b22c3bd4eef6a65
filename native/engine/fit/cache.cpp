#include "cache.h"

#include <algorithm>
#include <utility>

#include "cuda/calls.h"

namespace holopool {
namespace {

// How many overdue blocks a requester may have before it must reuse them. A host that runs ahead of
// the GPU would otherwise fill the cap with pending blocks.
constexpr size_t kBacklog = 4;
// With no cap, something must stop a stalled stream from taking all the memory that there is.
constexpr size_t kUncappedBacklogBytes = 256 << 20;
// The bounds of `Effort::some`. CUDA is asked about every block of a bin that has few pending, and
// about a few in turn in a longer bin. At most `kMostAtOnce` blocks change state in one call.
constexpr size_t kFewPending = 32, kAskedInTurn = 4, kMostAtOnce = 256;

}  // namespace

void Cache::join_bin(Block& block) {
  Bin& bin = bins_[{block.size, block.partition}];
  if (!bin.size) bin.short_at = ordering_.fences_raised();
  bin.size = block.size;
  bin.partition = block.partition;
  ++bin.members;
  bins_by_key_.set(key_of(bin.size, bin.partition), &bin);
  block.bin = &bin;
}

void Cache::enrol(Block& block) {
  join_bin(block);
  counts_.held.add(block.size);
  counts_.held_blocks.add(1);
}

void Cache::resize(Block& block, size_t old_size) {
  --block.bin->members;
  join_bin(block);
  counts_.held.add(block.size - old_size);
}

Block* Cache::take_after_wait(Block* pending, const BlockNeed& need) {
  if (!pending || !stream_ordered(need)) return nullptr;
  if (!ordering_.fenced(*pending) && !ordering_.raise_fence()) return nullptr;
  ordering_.hand_over(*pending, *need.stream);
  return &take_pending(*pending);
}

Block* Cache::oldest_pending(size_t size, const BlockNeed& need) const {
  const Bin* bin = find_bin(size);
  Block* block = bin ? bin->oldest : nullptr;
  while (block && !Ordering::has_events(*block, need.stream)) block = block->in_bin.newer;
  return block;
}

// Fence batches drift against frames, so now and then a batch has more blocks of one size than any
// batch before it. That must not grow a warm subheap. But a size that was short in the last batch
// too really has too few blocks, and does grow.
Block* Cache::take_by_ending_the_batch(size_t size, const BlockNeed& need) {
  Bin* const bin = find_bin(size);
  const size_t fences = ordering_.fences_raised();
  if (!bin || !stream_ordered(need)) return nullptr;
  if (fences < std::exchange(bin->short_at, fences) + 2) return nullptr;
  size_t left = kAskedInTurn;
  for (Block* block = bin->oldest; block && left--; block = block->in_bin.newer)
    if (ordering_.awaits_only_this_batchs_fence(*block)) return take_after_wait(block, need);
  return nullptr;
}

Cache::Backlog Cache::backlog_of(const BlockNeed& need, size_t size, size_t largest) {
  if (!counts_.pending || (capped_ && !need.stream)) return {};
  if (!count_backlog(need, size, largest).too_long) return {};
  collect(Effort::some);
  return count_backlog(need, size, largest);
}

// Other requesters' blocks do not count: a stalled branch must not hold up the rest.
Cache::Backlog Cache::count_backlog(const BlockNeed& need, size_t size, size_t largest) const {
  size_t count = 0, bytes = 0, on_own_stream = 0;
  Block* usable = nullptr;
  for (const Bin* bin : stocked_) {
    if (bin->size < size / 2 || bin->size / 2 > size) continue;
    size_t seen = 0, skipped = 0;
    const size_t earlier = count;
    for (Block* block = bin->oldest; block; block = block->in_bin.newer) {
      if (++seen == kFewPending && bin->pending > 2 * kFewPending) {  // skip to the newest few
        skipped = bin->pending - 2 * kFewPending;
        block = bin->newest;
        for (size_t back = 0; back < kFewPending; ++back) block = block->in_bin.older;
      }
      if (block->origin != need.origin || !ordering_.overdue(*block)) continue;
      ++count;
      bytes += block->size;
      if (!Ordering::has_events(*block, need.stream)) continue;
      on_own_stream += block->lane == need.origin;
      const bool better = !usable || block->size < usable->size;
      if (better && block->size >= need.size && block->size <= largest) usable = block;
    }
    // Assume that the skipped blocks are this requester's as often as the visited ones were.
    if (skipped) bytes += skipped * (count - earlier) / seen * bin->size;
  }
  if (count < kBacklog) return {};
  // A stream can be made to wait for any other stream. The host is different: while there is room
  // under a cap, it waits only for the requester's own stream.
  if (stream_ordered(need)) return {true, false, usable};
  const bool waits = on_own_stream >= kBacklog || (!capped_ && bytes >= kUncappedBacklogBytes);
  return {waits, waits, nullptr};
}

void Cache::put(Block& block) {
  INVARIANT(block.uses.empty() && block.bin->size == block.size);
  Bin& bin = *block.bin;
  if (!bin.stocked) {
    stocked_.push_back(&bin);
    bin.stocked = true;
  }
  if (ordering_.known_finished(block)) return make_ready(block);
  block.state = State::pending;
  block.lane = ordering_.lane_of(block);
  bin.add_pending(block);
  counts_.pending += block.size;
}

void Cache::make_ready(Block& block) {
  block.state = State::ready;
  block.bin->ready.push_back(&block);
  counts_.held.now -= block.size;
  --counts_.held_blocks.now;
}

bool Cache::collect(Block& block) {
  if (!ordering_.finished(block)) return false;
  block.bin->remove_pending(block);
  counts_.pending -= block.size;
  make_ready(block);
  return true;
}

void Cache::collect(Bin& bin, bool one_is_enough, Effort effort) {
  const bool asks_all = effort == Effort::all || bin.pending <= kFewPending;
  size_t left = asks_all ? bin.pending : kMostAtOnce;
  for (Block *block = bin.oldest, *next; block && left--; block = next) {
    next = block->in_bin.newer;
    if (one_is_enough && !bin.ready.empty() && !ordering_.known_finished(*block)) return;
    if (!collect(*block) && !asks_all) break;
  }
  // Also ask about a few of the later blocks in turn, so that a stalled stream's blocks cannot hide
  // them for good.
  for (size_t asked = 0; !asks_all && asked < kAskedInTurn && bin.oldest; ++asked) {
    Block& block = bin.next_to_ask ? *bin.next_to_ask : *bin.newest;
    bin.next_to_ask = block.in_bin.older;
    collect(block);
  }
}

void Cache::collect(Effort effort) {
  if (!counts_.pending || cuda::lost_to_fork()) return;
  ordering_.poll();
  for (Bin* bin : stocked_) collect(*bin, false, effort);
}

void Cache::collect_one(size_t size) {
  if (cuda::lost_to_fork()) return;
  ordering_.poll();
  if (Bin* bin = find_bin(size)) collect(*bin, true, Effort::some);
}

void Cache::clear_pending(int device, int64_t wait_began) {
  for (Bin* bin : stocked_)
    for (Block* block = bin->oldest; block; block = block->in_bin.newer)
      if (block->idle_since < wait_began)  // step: freed before the wait
        ordering_.clear(*block, device);
  collect();
}

bool Cache::has_pending_since(int64_t cutoff) const {
  const auto has_one = [&](const Bin* bin) {
    return bin->oldest && bin->oldest->idle_since <= cutoff;
  };
  return std::any_of(stocked_.begin(), stocked_.end(), has_one);
}

std::vector<Block*> Cache::remove_idle(int64_t cutoff, Effort effort,
                                       std::optional<uint64_t> partition) {
  std::vector<Block*> removed;
  size_t still_stocked = 0;
  for (Bin* bin : stocked_) {
    std::vector<Block*>& ready = bin->ready;
    size_t most = effort == Effort::all ? ready.size() : kMostAtOnce - removed.size();
    if (partition && bin->partition != *partition && bin->partition != kCommon) most = 0;
    const auto end = ready.begin() + std::min(most, ready.size());
    const auto is_removed = [&](Block* block) {
      if (block->idle_since > cutoff) return false;
      removed.push_back(block);
      --bin->members;
      return true;
    };
    ready.erase(std::remove_if(ready.begin(), end, is_removed), end);
    bin->stocked = !ready.empty() || bin->oldest;
    if (bin->stocked) stocked_[still_stocked++] = bin;
    if (!bin->members) {
      bins_by_key_.erase(key_of(bin->size, bin->partition));
      bins_.erase({bin->size, bin->partition});
    }
  }
  stocked_.resize(still_stocked);
  return removed;
}

bool Cache::has(size_t size) const {
  const Bin* bin = find_bin(size);
  return bin && (!bin->ready.empty() || bin->oldest);
}

size_t Cache::count_of(size_t size, uint64_t partition) const {
  const Bin* bin = find_bin(size, partition);
  return bin ? bin->members : 0;
}

bool Cache::has_size_between(size_t low, size_t high) const {
  const auto between = [&](const Bin* bin) { return bin->size >= low && bin->size < high; };
  return std::any_of(stocked_.begin(), stocked_.end(), between);
}

size_t Cache::largest_ready() const {
  size_t largest = 0;
  for (const Bin* bin : stocked_)
    if (!bin->ready.empty()) largest = std::max(largest, bin->size);
  return largest;
}

size_t Cache::lagging() const {
  size_t overdue = 0, latest = 0;
  if (!counts_.pending) return 0;
  for (const Bin* bin : stocked_)
    for (const Block* block = bin->oldest; block; block = block->in_bin.newer)
      if (ordering_.overdue(*block))
        overdue += bin->size;
      else
        latest = std::max(latest, bin->size);
  return overdue + latest;
}

std::vector<uint32_t> Cache::awaited_operators() const {
  std::vector<uint32_t> labels;
  for (const Bin* bin : stocked_) {
    if (!bin->oldest) continue;
    for (const Mark& mark : bin->oldest->marks) {
      const uint32_t label = mark.tick ? mark.tick->on->tied_to.load() : 0;
      if (!label || std::find(labels.begin(), labels.end(), label) != labels.end()) continue;
      const cuda::Relaxed relaxed(mark.device);
      if (!mark.tick->finished()) labels.push_back(label);
    }
  }
  return labels;
}

size_t Cache::bytes() const {
  size_t bytes = 0;
  for (const Bin* bin : stocked_) {
    bytes += bin->ready.size() * bin->size;
    for (const Block* block = bin->oldest; block; block = block->in_bin.newer) bytes += bin->size;
  }
  return bytes;
}

}  // namespace holopool
