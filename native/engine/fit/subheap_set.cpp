#include "subheap_set.h"

namespace holopool {

constexpr size_t kMostSurveyed = 1000;  // blocks, for a snapshot

// Someone may still use an address that was never freed, so its slab and source stay for good.
SubheapSet::~SubheapSet() {
  for (auto& device : devices_)
    for (auto& subheap : device->by_kind)
      if (subheap && subheap->counts.held.now) static_cast<void>(subheap.release());
}

void SubheapSet::leave_shared_cap() {
  for (Subheap* subheap : all_)
    if (SharedCap* shared = subheap->budget.shared)
      shared->subheaps.erase(std::find(shared->subheaps.begin(), shared->subheaps.end(), subheap));
}

void SubheapSet::rebuild() {
  leave_shared_cap();
  all_.clear();
  devices_.clear();
  totals = {{}, {}, config_.limit};
  if (config_.shared) totals.releasing = config_.shared->totals.releasing;
  on_device(device(), 0);
}

Subheap& SubheapSet::for_kind(std::optional<Kind> kind, uint64_t arena) {
  Kind wanted = kind ? *kind : config_.subheaps.front().kind;
  if (wanted == Kind::system && config_.pinned_serves_system) wanted = Kind::pinned;
  const Device& place = config_.device && !arena ? *devices_[0] : on_device(device(), arena);
  const auto& subheap = place.by_kind[size_t(wanted)];
  if (!subheap) throw KindNotServed(wanted);
  return *subheap;
}

SubheapSet::Device& SubheapSet::on_device(int number, uint64_t arena) {
  for (auto& each : devices_)
    if (each->number == number && each->arena == arena) return *each;
  Device& made = *devices_.emplace_back(std::make_unique<Device>(number, arena));
  for (const SubheapConfig& config : config_.subheaps) {
    auto& subheap = made.by_kind[size_t(config.kind)];
    SharedCap* shared = config_.shared.get();
    if (shared && !shared->counts(config.kind)) shared = nullptr;
    subheap = std::make_unique<Subheap>(config, number, totals, shared, made.ordering);
    if (shared) shared->subheaps.push_back(subheap.get());
    all_.push_back(subheap.get());
  }
  return made;
}

const SubheapSet::Placed* SubheapSet::placed_around(uintptr_t address) const {
  const auto after = placed.upper_bound(address);
  if (after == placed.begin()) return nullptr;
  const auto& [start, found] = *std::prev(after);
  return address - start < found.block->requested ? &found : nullptr;
}

Block* SubheapSet::block_at(uintptr_t address) const {
  if (config_.inspector) {
    const Placed* found = placed_around(address);
    return found && found->at.address == address ? found->block : nullptr;
  }
  for (Subheap* subheap : all_)
    if (Block* block = subheap->at(address)) return block;
  return nullptr;
}

Block* SubheapSet::live_block_around(uintptr_t address) const {
  if (config_.inspector) {
    const Placed* found = placed_around(address);
    return found && found->block->state == State::live ? found->block : nullptr;
  }
  for (Subheap* subheap : all_) {
    Block* block = subheap->budget.arena.containing(address);
    if (!block && subheap->config.source.write_combined)
      block = subheap->budget.arena.containing(subheap->budget.source->to_host(address));
    if (block) return block->state == State::live ? block : nullptr;
  }
  return nullptr;
}

const std::vector<Subheap*>& SubheapSet::rivals_of(const Subheap& subheap) const {
  return subheap.budget.shared && subheap.budget.is_bound_by_shared_cap()
             ? subheap.budget.shared->subheaps
             : all_;
}

Block* SubheapSet::take_from_others(Subheap& subheap, const Need& need, HeapLock& lock,
                                    Shortage& shortage) {
  if (subheap.budget.total_room() >= subheap.budget.own_room()) return nullptr;
  if (subheap.budget.shared && subheap.budget.is_bound_by_shared_cap()) {
    // Its own will soon be back, and theirs would have to be taken back.
    if (subheap.counts.pending && subheap.survey().largest_run >= need.size) return nullptr;
    const bool made =
        subheap.budget.shared->make_room(subheap, need, SharedCap::Take::anything, lock);
    return made ? subheap.take(need, lock, shortage) : nullptr;
  }
  for (Subheap* other : all_) {
    if (other == &subheap || other->config.fixed) continue;
    other->trim(0, 0, INT64_MAX, lock);
    other->budget.releaser->finish_in_background();
    if (Block* block = subheap.take(need, lock, shortage)) return block;
  }
  return nullptr;
}

// Other kinds of memory count only where they are in the way, since only then are they collected.
bool SubheapSet::pending_work_would_serve(Subheap& subheap, const Need& need,
                                          Shortage shortage) const {
  if (shortage == Shortage::releasing) return true;
  const bool shared_cap = subheap.budget.total_room() < subheap.budget.own_room();
  const std::vector<Subheap*>& rivals = rivals_of(subheap);
  const bool pending = std::any_of(rivals.begin(), rivals.end(), [&](const Subheap* each) {
    return each->counts.pending && (each == &subheap || (shared_cap && !each->config.fixed));
  });
  return pending &&
         (shortage == Shortage::backlog || largest_possible(subheap, need.direct) >= need.size);
}

size_t SubheapSet::largest_possible(Subheap& subheap, bool direct) const {
  size_t elsewhere = 0;
  for (Subheap* other : rivals_of(subheap))
    if (other != &subheap && !other->config.fixed) elsewhere += other->survey().releasable;
  return std::min(subheap.largest_possible(elsewhere, direct), subheap.largest_request());
}

bool SubheapSet::is_available(Subheap& subheap, size_t size, bool in_several_blocks) const {
  if (const size_t block_size = subheap.config.block_size) {
    const size_t left = subheap.config.limit - subheap.counts.in_use.now - subheap.counts.set_aside;
    const size_t blocks = left / subheap.block_size_for(size);
    return size <= block_size * (in_several_blocks ? blocks : std::min<size_t>(blocks, 1));
  }
  // A stock condition that a shared cap turned down would stop the run with no word of why.
  if (in_several_blocks && subheap.budget.shared) {
    const size_t taken = subheap.counts.in_use.now + subheap.counts.set_aside;
    return size <= std::min(subheap.config.limit - taken, totals.limit - totals.in_use.now);
  }
  return !size || subheap.has_at_hand(size) || largest_possible(subheap) >= size;
}

Exhausted SubheapSet::exhausted(Subheap& subheap, size_t size, Shortage shortage, double waited) {
  using Cause = Exhausted::Cause;
  const size_t taken = subheap.counts.in_use.now + subheap.counts.set_aside;
  size_t all_taken = totals.in_use.now;
  for (const Subheap* each : all_) all_taken += each->counts.set_aside;

  Exhausted error;
  error.kind = subheap.config.kind;
  error.device = subheap.device;
  error.size = size;
  error.waited = waited;
  if (shortage == Shortage::backlog)
    error.cause = Cause::pending;
  else if (shortage == Shortage::source) {
    error.cause = Cause::device;
    error.memory = subheap.budget.source->memory_info();
  } else if (subheap.config.block_size)
    error.cause = size > subheap.config.block_size ? Cause::block_size : Cause::block_count;
  else if (taken + size > subheap.config.limit)
    error.cause = Cause::cap;
  else
    error.cause = all_taken + size > totals.limit ? Cause::total_cap : Cause::fragmentation;
  error.hopeless = size > std::min(subheap.largest_request(), totals.limit) ||
                   (shortage == Shortage::source && subheap.exceeds_source(size));
  error.snapshot = snapshot(false);
  if (shortage == Shortage::backlog) error.awaited_operators = subheap.cache.awaited_operators();
  const SharedCap* shared = subheap.budget.shared;
  if (shared && shortage == Shortage::room) {
    const bool keeps_own = subheap.config.limit < shared->totals.limit || totals.limit < kUnlimited;
    const bool over_own = taken + subheap.block_size_for(size) > subheap.config.limit ||
                          all_taken + size > totals.limit || error.cause == Cause::block_size;
    if (!(keeps_own && over_own)) error.shared = shared->snapshot();
  }
  return error;
}

bool SubheapSet::hasten(Subheap& subheap) {
  bool can_finish = subheap.ordering.hasten();
  for (Subheap* other : rivals_of(subheap))
    if (other->counts.pending && &other->ordering != &subheap.ordering)
      can_finish &= other->ordering.hasten() || subheap.counts.pending;
  return can_finish;
}

// By a quarter at least, since each lift may come after a wait.
bool SubheapSet::raise_cap(Subheap& subheap, size_t size) {
  if (!config_.raise_cap_on_failure) return false;
  SubheapConfig& config = subheap.config;
  const size_t step = subheap.block_size_for(size);
  const auto raise = [](size_t& limit, size_t by) {
    return limit < kUnlimited && (limit = std::min(kUnlimited, limit + by));
  };
  ++subheap.counts.cap_raises;
  if (config.block_size && size > config.block_size) {
    const size_t count = config.limit / step, larger = round_up(size, kAlignment);
    config.block_size = size;
    config.limit = std::min(count, kUnlimited / larger) * larger;
    config.limit = std::max(config.limit, subheap.counts.reserved.now);
    return true;
  }
  if (subheap.budget.heap_room() < subheap.budget.own_room())
    return raise(totals.limit, std::max(step, totals.limit / 4));
  return raise(config.limit, std::max(step, config.limit / 4 / step * step));
}

void SubheapSet::finish_releases(HeapLock& lock) {
  std::vector<std::shared_ptr<Releaser>> busy;
  for (Subheap* subheap : all_)
    if (subheap->budget.releaser->bytes()) busy.push_back(subheap->budget.releaser);
  for (const auto& releaser : busy) lock.unlocked([&] { releaser->finish(); });
}

void SubheapSet::finish_releases_in_background() {
  for (Subheap* subheap : all_) subheap->budget.releaser->finish_in_background();
}

// The bridge keeps a heap for good, so its streams and events cannot wait for the destructor.
void SubheapSet::close_if_empty() {
  if (totals.reserved.now) return;
  for (Subheap* subheap : all_) subheap->budget.source->close();
  for (auto& device : devices_) device->ordering.close();
}

Snapshot SubheapSet::snapshot(bool thorough) {
  const bool asks_cuda = thorough && !cuda::lost_to_fork();
  Snapshot snapshot{totals, {}};
  for (const SubheapConfig& config : config_.subheaps) {
    SubheapSnapshot& sum =
        snapshot.subheaps.emplace_back(SubheapSnapshot{{}, config.kind, config.limit});
    for (const auto& device : devices_) {
      Subheap& subheap = *device->by_kind[size_t(config.kind)];
      if (thorough) subheap.cache.collect();
      const SlabBudget& budget = subheap.budget;
      // Free space in an overdraft is beyond the limit, and pending blocks are not idle.
      const size_t idle = subheap.counts.reserved.now - subheap.counts.held.now;
      const size_t largest =
          std::max({budget.arena.largest_free(), subheap.cache.largest_ready(), budget.spare()});
      sum += subheap.counts;
      sum.largest_free = std::max(sum.largest_free, std::min(idle, largest));
      sum.largest_idle += std::min(idle, thorough && budget.arena.count() <= kMostSurveyed
                                             ? subheap.survey().largest_run
                                             : largest);
      sum.driver_reserved += asks_cuda ? budget.driver_reserved() : budget.in_slabs();
    }
  }
  for (const auto& device : devices_) {
    snapshot.fences += device->ordering.fences_raised();
    const auto& subheap = device->by_kind[size_t(Kind::device)];
    if (subheap && subheap->counts.allocations)
      snapshot.on_devices[device->number] += subheap->counts.reserved.now;
  }
  return snapshot;
}

size_t SubheapSet::sum_of(Kind kind, Gauge Counts::* gauge) const {
  size_t sum = 0;
  for (const Subheap* subheap : all_)
    if (subheap->config.kind == kind) sum += (subheap->counts.*gauge).now;
  return sum;
}

void SubheapSet::reset_peaks() {
  const auto lower = [](Gauge& gauge) { gauge.peak = gauge.now; };
  lower(totals.in_use);
  lower(totals.reserved);
  for (Subheap* subheap : all_) {
    Counts& counts = subheap->counts;
    lower(counts.in_use);
    lower(counts.reserved);
    lower(counts.held);
    lower(counts.held_blocks);
    for (HolderCounts& holder : counts.holders.by_label) lower(holder.in_use);
  }
}

}  // namespace holopool
