#include "lifecycle.h"

#include "registry.h"

namespace holopool {
namespace {

// How long a sweep may delay its request, in nanoseconds. Its last step may take as long again.
constexpr int64_t kLongestUpkeep = 250'000;

}  // namespace

void Lifecycle::require_open() const {
  if (phase() == Phase::closed)
    throw Error(Fault::closed, "the allocator is closed; make a new one");
}

void Lifecycle::prepare_for_request(Subheap& subheap, int64_t time, HeapLock& lock) {
  require_open();
  if (cuda::lost_to_fork()) {
    // In a forked child, OnDevice throws the error that explains why CUDA cannot be used.
    if (subheap.config.kind != Kind::system) cuda::OnDevice refuses(subheap.device);
    return;
  }
  if (is_sweep_due(time)) sweep(time, lock);
  if (subheap.ordering.fence_due()) subheap.ordering.raise_fence();
  if (subheap.ordering.has_many_late_marks()) subheap.ordering.settle_late_marks();
}

void Lifecycle::wake() {
  is_dormant_ = false;
  HeapRegistry::note_that_a_heap_woke();
}

// Starts the heap, or gives back what has been idle for `release_delay`.
void Lifecycle::sweep(int64_t time, HeapLock& lock) {
  const auto delay = int64_t(std::min(config_.release_delay, 1e9) * kSecond);
  bool has_more = false;
  if (phase() == Phase::unstarted || phase() == Phase::stopped) {
    take_initial_sizes(lock);
    phase_ = Phase::running;
    ledger_.trace_reserved();
  } else {
    const int64_t deadline = read_clock() + kLongestUpkeep;
    do has_more = trim_subheaps(false, time - delay, lock, Effort::some);
    while (has_more && read_clock() < deadline);
  }
  subheaps_.finish_releases_in_background();
  for (Subheap* subheap : subheaps_) subheap->ordering.settle_late_marks();
  next_sweep_ = time + (has_more ? std::min(kMillisecond, delay / 4) : delay / 4);
}

// If any subheap cannot have its initial size, none keeps any memory.
void Lifecycle::take_initial_sizes(HeapLock& lock) {
  for (Subheap* subheap : subheaps_) {
    if (subheap->budget.top_up(lock)) continue;
    for (Subheap* each : subheaps_) each->trim(0, 0, INT64_MAX, lock);
    subheaps_.finish_releases_in_background();
    throw subheaps_.exhausted(*subheap, subheap->config.initial, Shortage::source, 0);
  }
}

void Lifecycle::release_after_free(Subheap& subheap, HeapLock& lock) noexcept {
  try {
    if (keeps_nothing()) {
      // After the last block, no request will come to collect the pending ones.
      if (!ledger_.totals().in_use.now) await_pending_blocks(10 * kMillisecond, lock);
      trim_subheaps(false, INT64_MAX, lock);
      subheaps_.finish_releases(lock);
    } else if (subheap.budget.releaser->bytes()) {
      lock.unlocked([releaser = subheap.budget.releaser] { releaser->finish(); });
    }
  } catch (const Error&) {  // the next trim tries again
  }
}

// Gives back memory that has been idle since `cutoff`. Returns whether it did anything.
bool Lifecycle::trim_subheaps(bool to_nothing, int64_t cutoff, HeapLock& lock, Effort effort) {
  bool did_anything = false;
  const bool running = phase() == Phase::running, finished = phase() >= Phase::abandoned;
  for (Subheap* subheap : subheaps_) {
    const SubheapConfig& config = subheap->config;
    // Fixed memory goes all at once, when its run is over and its last block is back.
    if (config.fixed && !finished) {
      if (running) continue;
      subheap->cache.collect();
      if (subheap->counts.held.now) continue;
    }
    const size_t idle_kept = to_nothing || !running ? 0 : config.release_threshold;
    did_anything |= subheap->trim(idle_kept, running ? config.initial : 0, cutoff, lock, effort);
  }
  ledger_.trace_reserved();
  if (finished) subheaps_.close_if_empty();
  if (!running && effort == Effort::all && !ledger_.totals().reserved.now) is_dormant_ = true;
  return did_anything;
}

size_t Lifecycle::trim(bool to_nothing, HeapLock& lock) {
  // Long enough for a fence on an idle device, and short enough not to cost a frame.
  await_pending_blocks(kMillisecond, lock);
  const Gauge& reserved = ledger_.totals().reserved;
  const size_t before = reserved.now;
  trim_subheaps(to_nothing, INT64_MAX, lock);
  for (Subheap* subheap : subheaps_) subheap->coalesce();
  const size_t released = before - std::min(before, reserved.now);
  subheaps_.finish_releases(lock);
  return released;
}

void Lifecycle::trim_without_waiting(HeapLock& lock) {
  trim_subheaps(true, INT64_MAX, lock);
  subheaps_.finish_releases_in_background();
}

void Lifecycle::cancel_reservations(HeapLock& lock) {
  for (Block* block : reservations_.cancel_all()) block->subheap->put(*block, lock);
}

// Returns early if a graph capture keeps the pending blocks from finishing.
void Lifecycle::await_pending_blocks(int64_t timeout, HeapLock& lock) {
  for (Wait wait(sleepers_, lock); !cuda::lost_to_fork(); wait.sleep()) {
    bool pending = false;
    for (Subheap* subheap : subheaps_) {
      subheap->cache.collect();
      if (subheap->counts.pending && wait.nanoseconds() < timeout)
        pending |= subheap->ordering.hasten();
    }
    if (!pending) return;
  }
}

void Lifecycle::start_afresh() {
  if (phase() == Phase::running) phase_ = Phase::unstarted;
  next_sweep_ = 0;
}

void Lifecycle::stop(HeapLock& lock) {
  ++run_;
  if (phase() < Phase::stopped) phase_ = Phase::stopped;
  next_sweep_ = 0;
  cancel_reservations(lock);
  await_pending_blocks(kSecond, lock);
  trim_subheaps(false, INT64_MAX, lock);
  subheaps_.finish_releases(lock);
}

bool Lifecycle::close() {
  if (phase_.exchange(Phase::closed) == Phase::closed) return false;
  sleepers_.wake();
  return true;
}

void Lifecycle::abandon(HeapLock& lock) noexcept {
  if (phase() != Phase::closed) phase_ = Phase::abandoned;
  try {
    cancel_reservations(lock);
    await_pending_blocks(100 * kMillisecond, lock);
  } catch (const Error&) {  // the wait for the whole device, below, covers the pending blocks
  }
  for (Subheap* subheap : subheaps_) {
    try {
      if (subheap->counts.pending) {
        lock.will_block();
        if (Ordering::wait_for_device(subheap->device, DeviceWait::as_free))
          subheap->cache.clear_pending(subheap->device);
      }
      subheap->trim(0, 0, INT64_MAX, lock);
      if (subheap->budget.releaser->bytes()) lock.will_block();
      subheap->budget.releaser->finish();
    } catch (const Error&) {  // CUDA may be gone already, at exit
    }
  }
  ledger_.trace_reserved();
  subheaps_.close_if_empty();
}

}  // namespace holopool
