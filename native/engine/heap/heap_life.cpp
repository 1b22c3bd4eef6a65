// A heap's own life, from the start of a run to a fork.
#include <pthread.h>

#include <set>

#include "heap.h"

namespace holopool {
namespace {

// Leaked, since buffers may be freed while static objects are destroyed.
struct Registry {
  std::mutex mutex;
  // Holoscan keeps an ended run's heaps for good. Those have no memory, so `all` leaves them out.
  std::vector<std::weak_ptr<Heap>> heaps, dormant;
  std::atomic<bool> has_woken{false};
  std::vector<std::shared_ptr<Heap>> forking;
  std::set<Lock*> locked;  // for the fork. Heaps may share one
}& registry = *new Registry;

// Of one request, in nanoseconds. Its last step may take as long again.
constexpr int64_t kLongestUpkeep = 250'000;

}  // namespace

std::shared_ptr<Heap> Heap::create(const HeapConfig& config) {
  // The child of a fork must not inherit a lock that another thread holds.
  [[maybe_unused]] static const int once = [] {
    const auto before = [] {
      registry.mutex.lock();
      for (auto* list : {&registry.heaps, &registry.dormant})
        for (auto& weak : *list)
          if (auto heap = weak.lock()) registry.forking.push_back(std::move(heap));
      for (auto& heap : registry.forking)
        if (registry.locked.insert(&heap->mutex_).second) heap->mutex_.lock();
    };
    const auto after = [] {
      const auto heaps = std::move(registry.forking);
      for (Lock* each : std::exchange(registry.locked, {})) each->unlock();
      registry.mutex.unlock();
    };
    return pthread_atfork(before, after, after);
  }();

  std::shared_ptr<Heap> heap(new Heap(config.shared));
  heap->configure(config);
  if (const Locked held = heap->locked(); config.shared) config.shared->heaps.push_back(heap.get());
  std::lock_guard guard(registry.mutex);
  for (auto* heaps : {&registry.heaps, &registry.dormant})
    heaps->erase(
        std::remove_if(heaps->begin(), heaps->end(), [](auto& weak) { return weak.expired(); }),
        heaps->end());
  registry.heaps.push_back(heap);
  return heap;
}

std::unique_ptr<Heap> Heap::create_hidden(const HeapConfig& config) {
  std::unique_ptr<Heap> heap(new Heap(nullptr));
  heap->configure(config);
  return heap;
}

Heap::~Heap() {
  abandon();
  if (!shared_) return;
  HeapLock lock(mutex_);
  parts_.subheaps.leave_shared_cap();
  auto& heaps = shared_->heaps;
  heaps.erase(std::remove(heaps.begin(), heaps.end(), this), heaps.end());
}

std::vector<std::shared_ptr<Heap>> Heap::all() {
  std::vector<std::shared_ptr<Heap>> heaps;  // before the lock, since it may have the last share
  std::lock_guard guard(registry.mutex);
  auto& listed = registry.heaps;
  if (registry.has_woken && registry.has_woken.exchange(false))
    for (auto& weak : std::exchange(registry.dormant, {})) listed.push_back(std::move(weak));
  heaps.reserve(listed.size());
  for (size_t at = 0; at < listed.size();) {
    std::shared_ptr<Heap> heap = listed[at].lock();
    const bool stays = heap && !heap->is_dormant_;
    if (heap && !stays) registry.dormant.push_back(heap);
    if (heap) heaps.push_back(std::move(heap));
    if (stays) {
      ++at;
    } else {
      std::swap(listed[at], listed.back());
      listed.pop_back();
    }
  }
  return heaps;
}

void Heap::configure(const HeapConfig& config) {
  HeapLock lock(mutex_);
  bool in_use = !parts_.reservations.empty() || parts_.sleepers.count;
  for (Subheap* subheap : parts_.subheaps) in_use = in_use || subheap->counts.allocations;
  if (in_use)
    throw Error(Fault::config, "the allocator is already in use; set its parameters before that");
  for (Subheap* subheap : parts_.subheaps) {
    subheap->trim(0, 0, INT64_MAX, lock);
    subheap->budget.releaser->finish();
  }
  parts_.config = config;
  parts_.config.shared = shared_;
  parts_.subheaps.rebuild();
  if (config.cuda && config.unknown_readers != UnknownReaders::trust)
    TiedStream::want_events(config.unknown_readers == UnknownReaders::pipeline);
  if (phase() == Phase::running) phase_ = Phase::unstarted;
  next_sweep_ = 0;
}

void Heap::limit_as(const HeapConfig& config) {
  HeapLock lock(mutex_);
  Totals& totals = parts_.subheaps.totals;
  parts_.config.subheaps = config.subheaps;
  parts_.config.limit = config.limit;
  parts_.config.wait_when_exhausted = config.wait_when_exhausted;
  totals.limit = std::max(config.limit, totals.reserved.now);
  for (Subheap* subheap : parts_.subheaps)
    for (const SubheapConfig& wanted : config.subheaps)
      if (wanted.kind == subheap->config.kind) {
        subheap->config.limit = std::max(wanted.limit, subheap->counts.reserved.now);
        subheap->config.block_size = wanted.block_size;
        subheap->config.fixed = false;
        subheap->config.initial = std::min(subheap->config.initial, subheap->config.limit);
      }
}

void Heap::start() {
  HeapLock lock(mutex_);
  if (!closed()) prepare(parts_.subheaps.for_kind({}), parts_.tracer.now(), lock);
}

void Heap::wake() {
  is_dormant_ = false;
  registry.has_woken = true;
}

// Starts the heap, or gives back what has been idle for `release_delay`.
void Heap::sweep(int64_t time, HeapLock& lock) {
  const auto delay = int64_t(std::min(parts_.config.release_delay, 1e9) * kSecond);
  SubheapSet& subheaps = parts_.subheaps;
  bool has_more = false;
  if (phase() == Phase::unstarted || phase() == Phase::stopped) {
    for (Subheap* subheap : subheaps) {
      if (subheap->budget.top_up(lock)) continue;
      for (Subheap* each : subheaps) each->trim(0, 0, INT64_MAX, lock);
      subheaps.finish_releases_in_background();
      throw subheaps.exhausted(*subheap, subheap->config.initial, Shortage::source, 0);
    }
    phase_ = Phase::running;
    parts_.tracer.reserved(subheaps);
  } else {
    const int64_t deadline = read_clock() + kLongestUpkeep;
    do has_more = trim_locked(false, time - delay, lock, Effort::some);
    while (has_more && read_clock() < deadline);
  }
  subheaps.finish_releases_in_background();
  for (Subheap* subheap : subheaps) subheap->ordering.settle_late_marks();
  next_sweep_ = time + (has_more ? std::min(kMillisecond, delay / 4) : delay / 4);
}

void Heap::stop() {
  HeapLock lock(mutex_);
  // Holoscan's streams end with the run, and its tensors may outlive it.
  parts_.streams.end_where([](Block& block, const Use&) { return block.lease == Lease::foreign; });
  ++run_;
  if (phase() < Phase::stopped) phase_ = Phase::stopped;
  next_sweep_ = 0;
  wind_down(kSecond, lock);
  trim_locked(false, INT64_MAX, lock);
  parts_.subheaps.finish_releases(lock);
}

void Heap::wind_down(int64_t timeout, HeapLock& lock) {
  for (Block* block : parts_.reservations.cancel_all()) block->subheap->put(*block, lock);
  drain(timeout, lock);
}

// Waits, for a while, until nothing is pending.
void Heap::drain(int64_t timeout, HeapLock& lock) {
  for (Wait wait(parts_.sleepers, lock); !cuda::lost_to_fork(); wait.sleep()) {
    bool pending = false;
    for (Subheap* subheap : parts_.subheaps) {
      subheap->cache.collect();
      if (subheap->counts.pending && wait.nanoseconds() < timeout)
        pending |= subheap->ordering.hasten();
    }
    if (!pending) return;
  }
}

bool Heap::trim_locked(bool to_nothing, int64_t cutoff, HeapLock& lock, Effort effort) {
  bool did_anything = false;
  const bool running = phase() == Phase::running, finished = phase() >= Phase::abandoned;
  for (Subheap* subheap : parts_.subheaps) {
    const SubheapConfig& config = subheap->config;
    // Fixed memory goes all at once, when its run is over and its last block is back.
    if (config.fixed && !finished) {
      if (running) continue;
      subheap->cache.collect();
      if (subheap->counts.held.now) continue;
    }
    const bool keeps_nothing = to_nothing || !running;
    did_anything |= subheap->trim(keeps_nothing ? 0 : config.release_threshold,
                                  running ? config.initial : 0, cutoff, lock, effort);
  }
  parts_.tracer.reserved(parts_.subheaps);
  if (finished) parts_.subheaps.close_if_empty();
  if (!running && effort == Effort::all && !parts_.subheaps.totals.reserved.now) is_dormant_ = true;
  return did_anything;
}

size_t Heap::trim(bool to_nothing) {
  HeapLock lock(mutex_);
  // Long enough for a fence on an idle device, and short enough not to cost a frame.
  drain(kMillisecond, lock);
  const Gauge& reserved = parts_.subheaps.totals.reserved;
  const size_t before = reserved.now;
  trim_locked(to_nothing, INT64_MAX, lock);
  for (Subheap* subheap : parts_.subheaps) subheap->coalesce();
  const size_t released = before - std::min(before, reserved.now);
  parts_.subheaps.finish_releases(lock);
  if (is_inspected()) lock.unlocked([inspector = parts_.config.inspector] { inspector->trim(); });
  return released;
}

void Heap::trim_without_waiting() {
  HeapLock lock(mutex_);
  trim_locked(true, INT64_MAX, lock);
  parts_.subheaps.finish_releases_in_background();
}

void Heap::end_leases(HeapLock& lock) {
  ++generation_;
  std::vector<Block*> ended;
  for (Subheap* subheap : parts_.subheaps)
    subheap->budget.arena.for_each([&](Block& block) {
      if (block.state != State::live || block.lease == Lease::foreign) return;
      block.owners = 0;
      if (block.exports) return;
      block.state = State::retiring;  // `retire` may let go of the lock
      ended.push_back(&block);
    });
  for (Block* block : ended) retire(*block, lock);
}

void Heap::reset() {
  HeapLock lock(mutex_);
  end_leases(lock);
}

void Heap::close() {
  {
    HeapLock lock(mutex_);
    if (phase_.exchange(Phase::closed) == Phase::closed) return;
    parts_.sleepers.wake();
    end_leases(lock);
  }
  abandon();
  if (is_inspected()) parts_.config.inspector->trim();
}

void Heap::abandon() noexcept {
  if (cuda::lost_to_fork()) return;
  HeapLock lock(mutex_);
  if (!closed()) phase_ = Phase::abandoned;
  try {
    wind_down(100 * kMillisecond, lock);
  } catch (const Error&) {  // the wait for the whole device, below, covers it
  }
  for (Subheap* subheap : parts_.subheaps) {
    try {
      if (subheap->counts.pending) lock.will_block();
      if (subheap->counts.pending &&
          Ordering::wait_for_device(subheap->device, DeviceWait::as_free))
        subheap->cache.clear_pending(subheap->device);
      subheap->trim(0, 0, INT64_MAX, lock);
      if (subheap->budget.releaser->bytes()) lock.will_block();
      subheap->budget.releaser->finish();
    } catch (const Error&) {  // CUDA may be gone already, at exit
    }
  }
  parts_.tracer.reserved(parts_.subheaps);
  parts_.subheaps.close_if_empty();
}

}  // namespace holopool
