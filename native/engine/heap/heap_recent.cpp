// The short cut for temporaries in system memory. Such a free is only noted, and the same request
// gets the block again with most of the books untouched. Whoever takes the lock for anything else
// first finishes those frees. So nobody sees them undone, and what held at the first still holds.
#include "engine/pipeline/pipeline.h"
#include "heap.h"
#include "memory_tools.h"

namespace holopool {

Block* Heap::take_recent(const Request& request) {
  Operator* const maker = ticking;
  const uint32_t requester = request.share ? request.share : running_operator;
  for (size_t at = recent_count_; at--;) {
    Block& block = *recent_[at];
    if (block.owners || block.requested != request.size || block.maker.get() != maker ||
        block.requester != requester || block.of_a_share != bool(request.share) ||
        block.lease != request.lease || block.subdivided != request.subdivided || request.direct ||
        block.for_cpp != request.for_cpp ||
        block.subheap != &parts_.subheaps.for_kind(request.kind, request.arena))
      continue;
    INVARIANT(block.lease != Lease::buffer);  // whose export would have to be noted
    if (read_clock(CLOCK_MONOTONIC_COARSE) >= next_sweep_) return nullptr;
    block.owners = 1;
    block.serial = ++serial_;
    block.run = run_;
    if (maker) block.born = maker->tick_began();
    Counts& counts = block.subheap->counts;
    ++counts.frees;
    ++counts.allocations;
    ++counts.cache_hits;
    ++counts.holders.by_label[requester].allocations;
    return &block;
  }
  return nullptr;
}

bool Heap::defer_free(uintptr_t address, Lease lease) {
  for (size_t at = recent_count_; at--;) {
    Block& block = *recent_[at];
    if (block.address != address) continue;
    if (!block.owners || block.lease != lease) return false;
    block.owners = 0;
    block.since = read_clock(CLOCK_MONOTONIC_COARSE);
    return true;
  }
  return false;
}

HOT_PATH bool Heap::defer_first_free(Block& block) {
  if (recent_count_ == recent_.size()) return false;
  const bool is_plain = !block.exports && !block.direct && block.uses.empty() &&
                        block.holds.empty() && block.subheap->ordering.known_finished(block);
  const bool is_watched = is_inspected() || memory_tools::present || parts_.tracer.number ||
                          parts_.tick_needs.wanted || parts_.config.raise_cap_on_failure ||
                          !parts_.pressure.is_quiet(parts_.subheaps);
  const bool is_awaited = shared_ || parts_.sleepers.count || !parts_.reservations.empty();
  if (!is_plain || is_watched || is_awaited || phase() != Phase::running) return false;
  block.owners = 0;
  block.since = read_clock(CLOCK_MONOTONIC_COARSE);
  recent_[recent_count_++] = &block;
  mutex_.deferred.store(this, std::memory_order_relaxed);
  return true;
}

void Heap::finish(HeapLock& lock) noexcept {
  mutex_.deferred.store(nullptr, std::memory_order_relaxed);
  for (size_t at = 0, count = std::exchange(recent_count_, 0); at < count; ++at) {
    Block& block = *recent_[at];
    if (block.owners) continue;
    const int64_t freed_at = block.since;
    retire(block, lock);
    INVARIANT(block.state == State::ready);
    block.since = freed_at;
  }
}

}  // namespace holopool
