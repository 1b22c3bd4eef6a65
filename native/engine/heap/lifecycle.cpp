#include "lifecycle.h"

#include "other_heaps.h"
#include "registry.h"

namespace holopool {
namespace {

// How long a sweep may delay its request, in nanoseconds. Its last step may take as long again.
constexpr int64_t kLongestUpkeep = 250'000;
// A full trim looks at every block, so it comes only once this share of them has been freed.
constexpr size_t kShareFreedForATrim = 16;

int64_t time_between_sweeps(const std::vector<Subheap*>& subheaps) {
  int64_t delay = INT64_MAX;
  for (Subheap* subheap : subheaps) delay = std::min(delay, subheap->release_delay.configured());
  return delay / 4;
}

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

// Starts the heap, or gives back what has been idle for its release delay.
void Lifecycle::sweep(int64_t time, HeapLock& lock) {
  bool has_more = false;
  if (phase() == Phase::unstarted || phase() == Phase::stopped) {
    take_initial_sizes(lock);
    phase_ = Phase::running;
    ledger_.trace_reserved();
  } else {
    has_more = sweep_for_a_moment(subheaps_.all(), time, lock);
  }
  subheaps_.finish_releases_in_background();
  for (Subheap* subheap : subheaps_) subheap->ordering.settle_late_marks();
  const int64_t usual = time_between_sweeps(subheaps_.all());
  next_sweep_ = time + (has_more ? std::min(kMillisecond, usual) : usual);
}

// Memory that has been idle since this time may go back.
int64_t Lifecycle::cutoff_for(const Subheap& subheap, int64_t time) const {
  return keeps_nothing() ? time : time - subheap.release_delay.configured();
}

// Returns whether there is more to do.
bool Lifecycle::sweep_for_a_moment(const std::vector<Subheap*>& subheaps, int64_t time,
                                   HeapLock& lock) {
  if (IdleTimer::keeps_memory_in_runs && IdleTimer::runs_under_way && !keeps_nothing())
    return false;
  const int64_t deadline = read_clock() + kLongestUpkeep;
  bool has_more;
  do {
    has_more = false;
    for (Subheap* subheap : subheaps) {
      has_more |= trim_subheap(*subheap, false, cutoff_for(*subheap, time), lock, Effort::some);
    }
  } while (has_more && read_clock() < deadline);
  note_trimmed();
  return has_more;
}

std::optional<int64_t> Lifecycle::sweep_unasked(bool may_call_cuda, HeapLock& lock) {
  constexpr int64_t kLeastPause = 10 * kMillisecond;
  const int64_t time = ledger_.now();
  std::vector<Subheap*> with_excess, to_sweep;
  for (Subheap* subheap : subheaps_) {
    const bool is_system = subheap->config.kind == Kind::system;
    const bool has_excess = keeps_nothing()
                                ? subheap->counts.reserved.now > subheap->counts.in_use.now
                                : subheap->may_have_excess();
    if (!has_excess || (!is_system && cuda::lost_to_fork())) continue;
    with_excess.push_back(subheap);
    if (is_system || may_call_cuda) to_sweep.push_back(subheap);
  }
  if (with_excess.empty()) return {};
  if (may_call_cuda)
    for (Subheap* subheap : to_sweep) settle_old_pending_blocks(*subheap, time);
  const bool has_more = sweep_for_a_moment(to_sweep, time, lock);
  // A request that has just waited for this sweep need not do one of its own.
  if (has_more && phase() == Phase::running) next_sweep_ = time + 10 * kMillisecond;
  subheaps_.finish_releases_in_background();
  return has_more ? 0 : std::max(kLeastPause, time_between_sweeps(with_excess));
}

// A block may await a fence that no request has come to raise. A fence from this thread could break
// a capture that begins at that moment, so a wait for the device stands in for it.
void Lifecycle::settle_old_pending_blocks(Subheap& subheap, int64_t time) {
  if (!subheap.counts.pending || cuda::lost_to_fork()) return;
  if (device_wait_.valid()) {
    if (device_wait_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    if (!device_wait_.get()) return;
    for (Subheap* each : subheaps_)
      each->cache.clear_pending(device_waited_for_, device_wait_began_);
    return;
  }
  subheap.cache.collect(Effort::some);
  const size_t idle = subheap.counts.reserved.now - subheap.counts.in_use.now;
  if (!keeps_nothing() && idle <= subheap.config.release_threshold) return;
  if (!subheap.cache.has_pending_since(cutoff_for(subheap, time))) return;
  device_waited_for_ = subheap.device;
  device_wait_began_ = time;
  device_wait_ = Ordering::wait_in_background({subheap.device}, DeviceWait::only_as_free);
}

bool Lifecycle::give_way(Subheap& subheap, HeapLock& lock) {
  if (subheap.config.fixed || (cuda::lost_to_fork() && subheap.config.kind != Kind::system))
    return false;
  trim_subheap(subheap, true, INT64_MAX, lock, Effort::all);
  note_trimmed();
  subheap.budget.releaser->finish_in_background();
  const bool has_pending_excess =
      subheap.counts.pending && subheap.counts.reserved.now > subheap.config.initial;
  return (has_pending_excess && subheap.ordering.hasten()) || subheap.budget.releaser->under_way();
}

bool Lifecycle::top_up_with_others_memory(Subheap& subheap, HeapLock& lock) {
  bool may_have_room = false;
  for (Wait wait(sleepers_, lock);; wait.sleep()) {
    const IdleMemory others = ask_for_idle_memory(subheap, wait);
    require_open();
    // Memory that was on its way at the last look may have arrived since.
    may_have_room |= others.has_gone_back || others.is_on_its_way;
    if (may_have_room && subheap.budget.top_up(lock)) return true;
    if (!others.is_on_its_way || wait.seconds() >= patience_with_other_heaps(config_)) return false;
  }
}

// If any subheap cannot have its initial size, none keeps any memory.
void Lifecycle::take_initial_sizes(HeapLock& lock) {
  // By index, since a request on another device may add subheaps while the lock is released.
  for (size_t at = 0; at < subheaps_.all().size(); ++at) {
    Subheap* const subheap = subheaps_.all()[at];
    if (subheap->budget.top_up(lock) || top_up_with_others_memory(*subheap, lock)) continue;
    for (Subheap* each : subheaps_) each->trim(0, 0, INT64_MAX, lock);
    subheaps_.finish_releases_in_background();
    throw subheaps_.exhausted(*subheap, subheap->config.initial, Shortage::source, 0);
  }
}

void Lifecycle::release_after_free(Subheap& subheap, HeapLock& lock) noexcept {
  try {
    if (keeps_nothing()) {
      // After the last block, no request will come to collect the pending ones.
      const bool is_last = !ledger_.totals().in_use.now;
      if (is_last) await_pending_blocks(10 * kMillisecond, lock);
      if (is_last || ++frees_since_trim_ * kShareFreedForATrim >= subheap.budget.arena.count()) {
        frees_since_trim_ = 0;
        trim_subheaps(false, lock);
        subheaps_.finish_releases(lock);
      }
      ledger_.trace_reserved();
      if (subheap.counts.pending) IdleTimer::ensure_running();
    }
    if (subheap.budget.releaser->bytes())
      lock.unlocked([releaser = subheap.budget.releaser] { releaser->finish(); });
  } catch (const Error&) {  // the next trim tries again
  }
}

// Gives back memory that has been idle since `cutoff`. Returns whether it did anything.
bool Lifecycle::trim_subheap(Subheap& subheap, bool to_nothing, int64_t cutoff, HeapLock& lock,
                             Effort effort) {
  const SubheapConfig& config = subheap.config;
  const bool running = phase() == Phase::running;
  // Fixed memory goes all at once, when its run is over and its last block is back.
  if (config.fixed && phase() < Phase::abandoned) {
    if (running) return false;
    subheap.cache.collect();
    if (subheap.counts.held.now) return false;
  }
  const size_t idle_kept = to_nothing || !running ? 0 : config.release_threshold;
  return subheap.trim(idle_kept, running ? config.initial : 0, cutoff, lock, effort);
}

void Lifecycle::trim_subheaps(bool to_nothing, HeapLock& lock) {
  for (Subheap* subheap : subheaps_)
    trim_subheap(*subheap, to_nothing, INT64_MAX, lock, Effort::all);
  note_trimmed();
  if (phase() != Phase::running && !ledger_.totals().reserved.now) is_dormant_ = true;
}

void Lifecycle::note_trimmed() {
  ledger_.trace_reserved();
  if (phase() >= Phase::abandoned) subheaps_.close_if_empty();
}

size_t Lifecycle::trim(bool to_nothing, HeapLock& lock) {
  // Long enough for a fence on an idle device, and short enough not to cost a frame.
  await_pending_blocks(kMillisecond, lock);
  const Gauge& reserved = ledger_.totals().reserved;
  const size_t before = reserved.now;
  trim_subheaps(to_nothing, lock);
  for (Subheap* subheap : subheaps_) subheap->coalesce();
  size_t kept = reserved.now;
  subheaps_.finish_releases(lock);
  // The caps may have had no room for the initial sizes until those slabs were back.
  const size_t before_topping_up = reserved.now;
  for (Subheap* subheap : subheaps_)
    if (phase() == Phase::running && !cuda::lost_to_fork()) subheap->budget.top_up(lock);
  ledger_.trace_reserved();
  kept += reserved.now - before_topping_up;
  return before - std::min(before, kept);
}

void Lifecycle::trim_without_waiting(HeapLock& lock) {
  trim_subheaps(true, lock);
  subheaps_.finish_releases_in_background();
}

void Lifecycle::cancel_reservations(HeapLock& lock) {
  for (Block* block : reservations_.cancel_all()) block->subheap->put(*block, lock);
}

// Returns early if a graph capture keeps the pending blocks from finishing.
void Lifecycle::await_pending_blocks(int64_t timeout, HeapLock& lock) {
  for (Wait wait(sleepers_, lock); !cuda::lost_to_fork(); wait.sleep()) {
    // Read first, since to collect very many blocks can take the whole time.
    const bool has_time = wait.nanoseconds() < timeout;
    bool pending = false;
    for (Subheap* subheap : subheaps_) {
      subheap->cache.collect();
      if (subheap->counts.pending && has_time) pending |= subheap->ordering.hasten();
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
  for (Subheap* subheap : subheaps_) subheap->release_delay.forget_releases();
  await_pending_blocks(kSecond, lock);
  trim_subheaps(false, lock);
  subheaps_.finish_releases(lock);
  // Each run may make new pools, whose CUDA pools and streams must not pile up.
  for (Subheap* subheap : subheaps_)
    if (!subheap->counts.reserved.now && remaps(subheap->config.source.type))
      subheap->budget.source->close();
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
