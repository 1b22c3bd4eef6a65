// A heap's life cycle, from the start of a run to a fork, and its figures.
#include <pthread.h>

#include <algorithm>

#include "errors.h"
#include "heap.h"

namespace holopool {
namespace {

constexpr int64_t kMillisecond = 1'000'000;

// Leaked, since buffers may be freed while static objects are destroyed.
struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Heap>> heaps;
  std::vector<std::shared_ptr<Heap>> forking;
}& registry = *new Registry;

}  // namespace

std::shared_ptr<Heap> Heap::create(const HeapConfig& config) {
  // The child of a fork must not inherit a lock that another thread holds.
  [[maybe_unused]] static const int once = [] {
    const auto before = [] {
      auto heaps = all();
      registry.mutex.lock();
      registry.forking = std::move(heaps);
      for (auto& heap : registry.forking) heap->mutex_.lock();
    };
    const auto after = [] {
      const auto heaps = std::move(registry.forking);
      for (auto& heap : heaps) heap->mutex_.unlock();
      registry.mutex.unlock();
    };
    return pthread_atfork(before, after, after);
  }();

  std::shared_ptr<Heap> heap(new Heap);
  heap->configure(config);
  std::lock_guard guard(registry.mutex);
  auto& heaps = registry.heaps;
  heaps.erase(std::remove_if(heaps.begin(), heaps.end(), [](auto& weak) { return weak.expired(); }),
              heaps.end());
  heaps.push_back(heap);
  return heap;
}

std::vector<std::shared_ptr<Heap>> Heap::all() {
  std::vector<std::shared_ptr<Heap>> heaps;
  std::lock_guard guard(registry.mutex);
  for (auto& weak : registry.heaps)
    if (auto heap = weak.lock()) heaps.push_back(std::move(heap));
  return heaps;
}

Heap::~Heap() {
  abandon();
  // Someone may still use an address that was never freed, so its slab and source stay for good.
  for (auto& device : devices_)
    for (auto& pool : device->by_kind)
      if (pool && pool->counts.held.now) static_cast<void>(pool.release());
}

void Heap::configure(const HeapConfig& config) {
  Turn turn(mutex_);
  bool in_use = !tickets_.empty() || waiters_;
  for_each_pool([&](Pool& pool) { in_use = in_use || pool.counts.allocations; });
  if (in_use)
    throw Error(Fault::config, "the allocator is already in use; set its parameters before that");
  for_each_pool([&](Pool& pool) {
    pool.trim(0, 0, INT64_MAX, turn);
    pool.supply.releaser->finish();
  });

  config_ = config;
  totals_ = {{}, {}, config.limit};
  pools_.clear(), devices_.clear();
  pools_of(device());
  next_sweep_ = 0;
}

void Heap::start() {
  Turn turn(mutex_);
  if (!closed_) prepare(pool_for({}), now(), turn);
}

void Heap::start_locked(Turn& turn) {
  for (Pool* pool : pools_) {
    if (pool->supply.top_up(turn)) continue;
    for_each_pool([&](Pool& each) {
      each.trim(0, 0, INT64_MAX, turn);
      each.supply.releaser->finish_in_background();
    });
    throw exhausted(*pool, pool->config.initial, Shortage::source, 0);
  }
  stopped_ = false;
  record_reserved();
}

void Heap::stop() {
  Turn turn(mutex_);
  for (Ticket& ticket : tickets_) empty_ticket(ticket, turn);
  // Holoscan's streams end with the run, and its tensors may outlive it.
  for (size_t at = named_.size(); at--;) {
    Block& block = *named_[at];
    if (block.lease != Lease::foreign) continue;
    while (!block.uses.empty()) end_use(block, 0, false);
  }
  ++run_;
  stopped_ = true;
  next_sweep_ = 0;
  drain(turn, 1000 * kMillisecond);
  trim_locked(false, INT64_MAX, turn);
  finish_releases(turn);
}

// Waits, for a while, until nothing is pending.
void Heap::drain(Turn& turn, int64_t patience) {
  const int64_t started = read_clock();
  for (int64_t waited = 0;; waited = read_clock() - started) {
    bool pending = false;
    for_each_pool([&](Pool& pool) {
      pool.collect();
      if (!pool.counts.pending || waited >= patience) return;
      pending = pool.ordering.hasten() || pending;
    });
    if (!pending) return;
    pause(turn, waited);
  }
}

void Heap::trim_locked(bool to_nothing, int64_t cutoff, Turn& turn) {
  const bool finished = closed_ || abandoned_;
  for_each_pool([&](Pool& pool) {
    if (pool.config.fixed && !finished) return;
    const bool running = next_sweep_ && !finished;
    pool.trim(to_nothing || finished ? 0 : pool.config.release_threshold,
              running ? pool.config.initial : 0, cutoff, turn);
  });
  record_reserved();
  if (finished) close_if_empty();
}

void Heap::finish_releases(Turn& turn) {
  std::vector<std::shared_ptr<Releaser>> busy;
  for (Pool* pool : pools_)
    if (pool->supply.releaser->bytes()) busy.push_back(pool->supply.releaser);
  for (const auto& releaser : busy) turn.unlocked([&] { releaser->finish(); });
}

// The bridge keeps a heap for good, so its streams and events cannot wait for the destructor.
void Heap::close_if_empty() {
  if (totals_.reserved.now) return;
  for_each_pool([](Pool& pool) { pool.supply.source->close(); });
  for (auto& device : devices_) device->ordering.close();
}

size_t Heap::trim(bool to_nothing) {
  Turn turn(mutex_);
  // Long enough for a fence on an idle device, and short enough not to cost a frame.
  drain(turn, kMillisecond);
  const size_t before = totals_.reserved.now;
  trim_locked(to_nothing, INT64_MAX, turn);
  for_each_pool([](Pool& pool) { pool.dissolve(); });
  const size_t released = before - std::min(before, totals_.reserved.now);
  finish_releases(turn);
  return released;
}

void Heap::trim_without_waiting() {
  Turn turn(mutex_);
  trim_locked(true, INT64_MAX, turn);
  for_each_pool([](Pool& pool) { pool.supply.releaser->finish_in_background(); });
}

void Heap::end_leases(Turn& turn) {
  ++generation_;
  std::vector<Block*> ended;
  for_each_pool([&](Pool& pool) {
    pool.supply.arena.for_each([&](Block& block) {
      if (block.state != State::live || block.lease == Lease::foreign) return;
      block.owners = 0;
      if (block.exports) return;
      block.state = State::retiring;  // `retire` may let go of the lock
      ended.push_back(&block);
    });
  });
  for (Block* block : ended) retire(*block, turn);
}

void Heap::reset() {
  Turn turn(mutex_);
  end_leases(turn);
}

void Heap::close() {
  {
    Turn turn(mutex_);
    if (closed_.exchange(true)) return;
    returned_.wake_all();
    end_leases(turn);
  }
  abandon();
}

// Nobody will allocate again: give back all that is not live, now and at each later free.
void Heap::abandon() noexcept {
  if (cuda::lost_to_fork()) return;
  Turn turn(mutex_);
  abandoned_ = stopped_ = true;
  for (Ticket& ticket : tickets_) empty_ticket(ticket, turn);
  try {
    drain(turn, 100 * kMillisecond);
  } catch (const Error&) {  // the wait for the whole device, below, covers it
  }
  for_each_pool([&](Pool& pool) {
    try {
      if (pool.counts.pending) {
        turn.will_block();
        if (Ordering::wait_for_device(pool.device, DeviceWait::as_free)) pool.clear_pending();
      }
      pool.trim(0, 0, INT64_MAX, turn);
      if (pool.supply.releaser->bytes()) turn.will_block();
      pool.supply.releaser->finish();
    } catch (const Error&) {  // CUDA may be gone already, at exit
    }
  });
  record_reserved();
  close_if_empty();
}

Snapshot Heap::snapshot() {
  Turn turn(mutex_);
  if (!cuda::lost_to_fork()) for_each_pool([](Pool& pool) { pool.collect(); });
  return snapshot_locked(true);
}

// One entry for each kind, over all devices. `thorough` walks every block, and asks the driver.
Snapshot Heap::snapshot_locked(bool thorough) {
  Snapshot snapshot{totals_, {}};
  for (const PoolConfig& config : config_.pools) {
    PoolSnapshot& sum = snapshot.pools.emplace_back(PoolSnapshot{{}, config.kind, config.limit});
    for (const auto& device : devices_) {
      Pool& pool = *device->by_kind[size_t(config.kind)];
      const Supply& supply = pool.supply;
      // Free space in an overdraft is beyond the limit, and pending blocks are not idle.
      const size_t idle = pool.counts.reserved.now - pool.counts.held.now;
      const size_t largest =
          std::max({supply.arena.largest_free(), pool.largest_cached(), supply.spare()});
      sum += pool.counts;
      sum.largest_free = std::max(sum.largest_free, std::min(idle, largest));
      sum.largest_idle += std::min(idle, thorough ? pool.survey().largest_run : largest);
      sum.driver_reserved +=
          thorough && !cuda::lost_to_fork() ? supply.driver_reserved() : supply.in_slabs();
    }
  }
  return snapshot;
}

void Heap::reset_peaks() {
  Turn turn(mutex_);
  const auto lower = [](Gauge& gauge) { gauge.peak = gauge.now; };
  lower(totals_.in_use), lower(totals_.reserved);
  for_each_pool([&](Pool& pool) {
    Counts& counts = pool.counts;
    lower(counts.in_use), lower(counts.reserved), lower(counts.held), lower(counts.held_blocks);
    for (HolderCounts& holder : counts.holders) lower(holder.in_use);
  });
}

void Heap::count_failure(std::optional<Kind> kind, size_t size) {
  Turn turn(mutex_);
  Pool& pool = pool_for(kind);
  ++pool.counts.failures;
  record(trace::Event::failure, pool, size, now());
}

size_t Heap::foreign_blocks() {
  Turn turn(mutex_);
  return foreign_blocks_;
}

size_t Heap::block_size() {
  Turn turn(mutex_);
  return std::max<size_t>(1, pool_for({}).config.block_size);
}

size_t Heap::in_use(Kind kind) {
  Turn turn(mutex_);
  return sum_of(pool_for(kind).config.kind, &Counts::in_use);
}

// Over all devices.
size_t Heap::sum_of(Kind kind, Gauge Counts::* gauge) const {
  size_t sum = 0;
  for (const Pool* pool : pools_)
    if (pool->config.kind == kind) sum += (pool->counts.*gauge).now;
  return sum;
}

void Heap::watch_long_waits(std::function<void(const Exhausted&)> callback) {
  Turn turn(mutex_);
  on_long_wait_.swap(callback);
}

void Heap::watch_pressure(std::array<size_t, kKinds + 1> alarms, std::function<void()> callback) {
  Turn turn(mutex_);
  alarms_ = alarms;
  on_pressure_.swap(callback);  // the old one is destroyed after the lock is released
  under_pressure_ = under_pressure_ && over_alarm();
}

bool Heap::over_alarm() const {
  for (const Pool* pool : pools_)
    if (pool->counts.in_use.now >= alarms_[size_t(pool->config.kind)]) return true;
  return totals_.in_use.now >= alarms_[kKinds];
}

void Heap::trace_as(uint16_t id) {
  Turn turn(mutex_);
  trace_id_ = id;
}

void Heap::record(trace::Event event, const Pool& pool, size_t size, int64_t time, uint32_t holder,
                  uint32_t serial, int64_t duration) {
  if (!trace_id_) return;
  const auto micros = uint32_t(std::clamp<int64_t>(duration / 1000, 0, UINT32_MAX));
  trace::add(
      {uint64_t(time), size, serial, micros, holder, trace_id_, uint8_t(pool.config.kind), event});
}

void Heap::record_reserved() {
  if (!trace_id_) return;
  for_each_pool([&](Pool& pool) {
    size_t& traced = traced_reserved_[size_t(pool.config.kind)];
    const size_t reserved = sum_of(pool.config.kind, &Counts::reserved);
    if (std::exchange(traced, reserved) != reserved)
      record(trace::Event::reserved, pool, reserved, now());
  });
}

void Heap::validate() {
  Turn turn(mutex_);
  for_each_pool([](Pool& pool) { pool.validate(); });
}

}  // namespace holopool
