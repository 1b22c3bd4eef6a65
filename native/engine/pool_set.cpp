#include "pool_set.h"

namespace holopool {

constexpr size_t kMostSurveyed = 1000;  // blocks, for a snapshot

// Someone may still use an address that was never freed, so its slab and source stay for good.
PoolSet::~PoolSet() {
  for (auto& device : devices_)
    for (auto& pool : device->by_kind)
      if (pool && pool->counts.held.now) static_cast<void>(pool.release());
}

void PoolSet::leave_shared_cap() {
  for (Pool* pool : all_)
    if (SharedCap* shared = pool->budget.shared)
      shared->pools.erase(std::find(shared->pools.begin(), shared->pools.end(), pool));
}

void PoolSet::rebuild() {
  leave_shared_cap();
  all_.clear(), devices_.clear();
  totals = {{}, {}, config_.limit};
  if (config_.shared) totals.releasing = config_.shared->totals.releasing;
  on_device(device(), 0);
}

Pool& PoolSet::for_kind(std::optional<Kind> kind, uint64_t arena) {
  Kind wanted = kind ? *kind : config_.pools.front().kind;
  if (wanted == Kind::system && config_.pinned_serves_system) wanted = Kind::pinned;
  const Device& place = config_.device && !arena ? *devices_[0] : on_device(device(), arena);
  const auto& pool = place.by_kind[size_t(wanted)];
  if (!pool) throw KindNotServed(wanted);
  return *pool;
}

PoolSet::Device& PoolSet::on_device(int number, uint64_t arena) {
  for (auto& each : devices_)
    if (each->number == number && each->arena == arena) return *each;
  Device& made = *devices_.emplace_back(std::make_unique<Device>(number, arena));
  for (const PoolConfig& config : config_.pools) {
    auto& pool = made.by_kind[size_t(config.kind)];
    SharedCap* shared = config_.shared.get();
    if (shared && !shared->counts(config.kind)) shared = nullptr;
    pool = std::make_unique<Pool>(config, number, totals, shared, made.ordering);
    if (shared) shared->pools.push_back(pool.get());
    all_.push_back(pool.get());
  }
  return made;
}

const PoolSet::Placed* PoolSet::placed_around(uintptr_t address) const {
  const auto after = placed.upper_bound(address);
  if (after == placed.begin()) return nullptr;
  const auto& [start, found] = *std::prev(after);
  return address - start < found.block->requested ? &found : nullptr;
}

Block* PoolSet::block_at(uintptr_t address) const {
  if (config_.inspector) {
    const Placed* found = placed_around(address);
    return found && found->at.address == address ? found->block : nullptr;
  }
  for (Pool* pool : all_)
    if (Block* block = pool->at(address)) return block;
  return nullptr;
}

Block* PoolSet::live_block_around(uintptr_t address) const {
  if (config_.inspector) {
    const Placed* found = placed_around(address);
    return found && found->block->state == State::live ? found->block : nullptr;
  }
  for (Pool* pool : all_) {
    Block* block = pool->budget.arena.containing(address);
    if (!block && pool->config.source.write_combined)
      block = pool->budget.arena.containing(pool->budget.source->to_host(address));
    if (block) return block->state == State::live ? block : nullptr;
  }
  return nullptr;
}

const std::vector<Pool*>& PoolSet::rivals_of(const Pool& pool) const {
  return pool.budget.shared && pool.budget.is_bound_by_shared_cap() ? pool.budget.shared->pools
                                                                    : all_;
}

Block* PoolSet::take_from_others(Pool& pool, const Need& need, HeapLock& lock, Shortage& shortage) {
  if (pool.budget.total_room() >= pool.budget.own_room()) return nullptr;
  if (pool.budget.shared && pool.budget.is_bound_by_shared_cap()) {
    // Its own will soon be back, and theirs would have to be taken back.
    if (pool.counts.pending && pool.survey().largest_run >= need.size) return nullptr;
    const bool made = pool.budget.shared->make_room(pool, need, SharedCap::Take::anything, lock);
    return made ? pool.take(need, lock, shortage) : nullptr;
  }
  for (Pool* other : all_) {
    if (other == &pool || other->config.fixed) continue;
    other->trim(0, 0, INT64_MAX, lock);
    other->budget.releaser->finish_in_background();
    if (Block* block = pool.take(need, lock, shortage)) return block;
  }
  return nullptr;
}

// Other kinds of memory count only where they are in the way, since only then are they collected.
bool PoolSet::pending_work_would_serve(Pool& pool, const Need& need, Shortage shortage) const {
  if (shortage == Shortage::releasing) return true;
  const bool shared_cap = pool.budget.total_room() < pool.budget.own_room();
  const std::vector<Pool*>& rivals = rivals_of(pool);
  const bool pending = std::any_of(rivals.begin(), rivals.end(), [&](const Pool* each) {
    return each->counts.pending && (each == &pool || (shared_cap && !each->config.fixed));
  });
  return pending &&
         (shortage == Shortage::backlog || largest_possible(pool, need.direct) >= need.size);
}

size_t PoolSet::largest_possible(Pool& pool, bool direct) const {
  size_t elsewhere = 0;
  for (Pool* other : rivals_of(pool))
    if (other != &pool && !other->config.fixed) elsewhere += other->survey().releasable;
  return std::min(pool.largest_possible(elsewhere, direct), pool.largest_request());
}

bool PoolSet::is_available(Pool& pool, size_t size, bool in_several_blocks) const {
  if (const size_t block_size = pool.config.block_size) {
    const size_t left = pool.config.limit - pool.counts.in_use.now - pool.counts.set_aside;
    const size_t blocks = left / pool.block_size_for(size);
    return size <= block_size * (in_several_blocks ? blocks : std::min<size_t>(blocks, 1));
  }
  // A stock condition that a shared cap turned down would stop the run with no word of why.
  if (in_several_blocks && pool.budget.shared) {
    const size_t taken = pool.counts.in_use.now + pool.counts.set_aside;
    return size <= std::min(pool.config.limit - taken, totals.limit - totals.in_use.now);
  }
  return !size || pool.has_at_hand(size) || largest_possible(pool) >= size;
}

Exhausted PoolSet::exhausted(Pool& pool, size_t size, Shortage shortage, double waited) {
  using Cause = Exhausted::Cause;
  const size_t taken = pool.counts.in_use.now + pool.counts.set_aside;
  size_t all_taken = totals.in_use.now;
  for (const Pool* each : all_) all_taken += each->counts.set_aside;

  Exhausted error;
  error.kind = pool.config.kind;
  error.device = pool.device;
  error.size = size;
  error.waited = waited;
  if (shortage == Shortage::backlog)
    error.cause = Cause::pending;
  else if (shortage == Shortage::source)
    error.cause = Cause::device, error.memory = pool.budget.source->memory_info();
  else if (pool.config.block_size)
    error.cause = size > pool.config.block_size ? Cause::block_size : Cause::block_count;
  else if (taken + size > pool.config.limit)
    error.cause = Cause::cap;
  else
    error.cause = all_taken + size > totals.limit ? Cause::total_cap : Cause::fragmentation;
  error.hopeless = size > std::min(pool.largest_request(), totals.limit) ||
                   (shortage == Shortage::source && pool.exceeds_source(size));
  error.snapshot = snapshot(false);
  if (shortage == Shortage::backlog) error.awaited_operators = pool.cache.awaited_operators();
  const SharedCap* shared = pool.budget.shared;
  if (shared && shortage == Shortage::room) {
    const bool keeps_own = pool.config.limit < shared->totals.limit || totals.limit < kUnlimited;
    const bool over_own = taken + pool.block_size_for(size) > pool.config.limit ||
                          all_taken + size > totals.limit || error.cause == Cause::block_size;
    if (!(keeps_own && over_own)) error.shared = shared->snapshot();
  }
  return error;
}

bool PoolSet::hasten(Pool& pool) {
  bool can_finish = pool.ordering.hasten();
  for (Pool* other : rivals_of(pool))
    if (other->counts.pending && &other->ordering != &pool.ordering)
      can_finish &= other->ordering.hasten() || pool.counts.pending;
  return can_finish;
}

// By a quarter at least, since each lift may come after a wait.
bool PoolSet::lift(Pool& pool, size_t size) {
  if (!config_.lifts_caps) return false;
  PoolConfig& config = pool.config;
  const size_t step = pool.block_size_for(size);
  const auto raise = [](size_t& limit, size_t by) {
    return limit < kUnlimited && (limit = std::min(kUnlimited, limit + by));
  };
  ++pool.counts.lifts;
  if (config.block_size && size > config.block_size) {
    const size_t count = config.limit / step, larger = round_up(size, kAlignment);
    config.block_size = size, config.limit = std::min(count, kUnlimited / larger) * larger;
    config.limit = std::max(config.limit, pool.counts.reserved.now);
    return true;
  }
  if (pool.budget.heap_room() < pool.budget.own_room())
    return raise(totals.limit, std::max(step, totals.limit / 4));
  return raise(config.limit, std::max(step, config.limit / 4 / step * step));
}

void PoolSet::finish_releases(HeapLock& lock) {
  std::vector<std::shared_ptr<Releaser>> busy;
  for (Pool* pool : all_)
    if (pool->budget.releaser->bytes()) busy.push_back(pool->budget.releaser);
  for (const auto& releaser : busy) lock.unlocked([&] { releaser->finish(); });
}

void PoolSet::finish_releases_in_background() {
  for (Pool* pool : all_) pool->budget.releaser->finish_in_background();
}

// The bridge keeps a heap for good, so its streams and events cannot wait for the destructor.
void PoolSet::close_if_empty() {
  if (totals.reserved.now) return;
  for (Pool* pool : all_) pool->budget.source->close();
  for (auto& device : devices_) device->ordering.close();
}

Snapshot PoolSet::snapshot(bool thorough) {
  const bool asks_cuda = thorough && !cuda::lost_to_fork();
  Snapshot snapshot{totals, {}};
  for (const PoolConfig& config : config_.pools) {
    PoolSnapshot& sum = snapshot.pools.emplace_back(PoolSnapshot{{}, config.kind, config.limit});
    for (const auto& device : devices_) {
      Pool& pool = *device->by_kind[size_t(config.kind)];
      if (thorough) pool.cache.collect();
      const SlabBudget& budget = pool.budget;
      // Free space in an overdraft is beyond the limit, and pending blocks are not idle.
      const size_t idle = pool.counts.reserved.now - pool.counts.held.now;
      const size_t largest =
          std::max({budget.arena.largest_free(), pool.cache.largest_ready(), budget.spare()});
      sum += pool.counts;
      sum.largest_free = std::max(sum.largest_free, std::min(idle, largest));
      sum.largest_idle += std::min(idle, thorough && budget.arena.count() <= kMostSurveyed
                                             ? pool.survey().largest_run
                                             : largest);
      sum.driver_reserved += asks_cuda ? budget.driver_reserved() : budget.in_slabs();
    }
  }
  for (const auto& device : devices_) {
    snapshot.fences += device->ordering.fences_raised();
    const auto& pool = device->by_kind[size_t(Kind::device)];
    if (pool && pool->counts.allocations)
      snapshot.on_devices[device->number] += pool->counts.reserved.now;
  }
  return snapshot;
}

size_t PoolSet::sum_of(Kind kind, Gauge Counts::* gauge) const {
  size_t sum = 0;
  for (const Pool* pool : all_)
    if (pool->config.kind == kind) sum += (pool->counts.*gauge).now;
  return sum;
}

void PoolSet::reset_peaks() {
  const auto lower = [](Gauge& gauge) { gauge.peak = gauge.now; };
  lower(totals.in_use), lower(totals.reserved);
  for (Pool* pool : all_) {
    Counts& counts = pool->counts;
    lower(counts.in_use), lower(counts.reserved), lower(counts.held), lower(counts.held_blocks);
    for (HolderCounts& holder : counts.holders.by_label) lower(holder.in_use);
  }
}

}  // namespace holopool
