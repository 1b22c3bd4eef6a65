#include "recent_frees.h"

namespace holopool {
namespace {

// Whether the block's free would do nothing but put it in the cache, ready for reuse.
bool is_trivial_to_free(const Block& block) {
  return !block.exports && !block.direct && block.uses.empty() && block.charge.holds.empty() &&
         block.subheap->ordering.known_finished(block);
}

// Whether the full path would record the same on the block for this request as it did for the last.
bool repeats_last_request(const Block& block, const Request& request, SubheapSet& subheaps) {
  return block.charge.requested == request.size && block.maker.get() == ticking &&
         block.charge.requester == request.requester() && block.of_a_share == bool(request.share) &&
         block.lease == request.lease && block.subdivided == request.subdivided &&
         !request.direct && block.for_cpp == request.for_cpp &&
         block.partition == request.partition && block.subheap == &subheaps.for_kind(request.kind);
}

void note_as_freed(Block& block) {
  block.owners = 0;
  block.idle_since = read_clock(CLOCK_MONOTONIC_COARSE);
}

}  // namespace

HOT_PATH bool RecentFrees::add(Block& block, const Lifecycle& lifecycle) {
  if (count_ == blocks_.size() || lifecycle.phase() != Phase::running || !is_trivial_to_free(block))
    return false;
  note_as_freed(block);
  blocks_[count_++] = &block;
  return true;
}

Block* RecentFrees::take(const Request& request, HeapParts& parts) {
  for (size_t at = count_; at--;) {
    Block& block = *blocks_[at];
    if (block.owners || !repeats_last_request(block, request, parts.subheaps)) continue;
    INVARIANT(block.lease != Lease::buffer);  // a Buffer's request may have an export to note
    const int64_t time = read_clock(CLOCK_MONOTONIC_COARSE);
    if (parts.lifecycle.is_sweep_due(time)) return nullptr;
    block.owners = 1;
    block.run = parts.lifecycle.run();
    if (block.maker) block.born = block.maker->tick_began();
    ++block.subheap->counts.cache_hits;
    parts.ledger.reallocated(block.subheap->counts, block.charge, time);
    return &block;
  }
  return nullptr;
}

bool RecentFrees::free_again(uintptr_t address, Lease lease) {
  for (size_t at = count_; at--;) {
    Block& block = *blocks_[at];
    if (block.address != address) continue;
    if (!block.owners || block.lease != lease) return false;
    note_as_freed(block);
    return true;
  }
  return false;
}

}  // namespace holopool
