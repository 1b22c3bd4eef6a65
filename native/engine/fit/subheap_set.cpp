#include "subheap_set.h"

namespace holopool {

constexpr size_t kMostSurveyed = 1000;  // the most blocks that a snapshot walks

// Someone may still use an address that was never freed, so its slab and source stay for good.
SubheapSet::~SubheapSet() {
  for (auto& group : groups_)
    for (auto& subheap : group->by_kind)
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
  groups_.clear();
  ledger_.close_accounts();
  cap = {config_.limit};
  if (config_.shared) cap.releasing = config_.shared->cap.releasing;
  group_for(device());
}

// No cap is set below what is reserved already.
void SubheapSet::apply_new_limits() {
  cap.limit = std::max(config_.limit, ledger_.totals().reserved.now);
  for (Subheap* subheap : all_)
    for (const SubheapConfig& wanted : config_.subheaps) {
      SubheapConfig& config = subheap->config;
      if (wanted.kind != config.kind) continue;
      config.limit = std::max(wanted.limit, subheap->counts.reserved.now);
      config.block_size = wanted.block_size;
      config.fixed = false;
      config.initial = std::min(config.initial, config.limit);
    }
}

Subheap& SubheapSet::for_kind(std::optional<Kind> kind) {
  Kind wanted = kind ? *kind : config_.subheaps.front().kind;
  if (wanted == Kind::system && config_.pinned_serves_system) wanted = Kind::pinned;
  const Group& group = config_.device ? *groups_[0] : group_for(device());
  const auto& subheap = group.by_kind[size_t(wanted)];
  if (!subheap) throw KindNotServed(wanted);
  return *subheap;
}

SubheapSet::Group& SubheapSet::group_for(int device) {
  for (auto& each : groups_)
    if (each->device == device) return *each;
  Group& made = *groups_.emplace_back(std::make_unique<Group>(device));
  for (const SubheapConfig& config : config_.subheaps) {
    auto& subheap = made.by_kind[size_t(config.kind)];
    SharedCap* shared = config_.shared.get();
    if (shared && !shared->counts(config.kind)) shared = nullptr;
    subheap = std::make_unique<Subheap>(config, device, ledger_, cap, shared, made.ordering);
    if (shared) shared->subheaps.push_back(subheap.get());
    all_.push_back(subheap.get());
  }
  return made;
}

Block* SubheapSet::block_at(uintptr_t address) const {
  for (Subheap* subheap : all_)
    if (Block* block = subheap->at(address)) return block;
  return nullptr;
}

Block* SubheapSet::block_around(uintptr_t address) const {
  for (Subheap* subheap : all_) {
    Block* block = subheap->budget.arena.containing(address);
    if (!block && subheap->config.source.write_combined)
      block = subheap->budget.arena.containing(subheap->budget.source->to_host(address));
    if (block) return block;
  }
  return nullptr;
}

const std::vector<Subheap*>& SubheapSet::rivals_of(const Subheap& subheap) const {
  return subheap.budget.shared && subheap.budget.is_bound_by_shared_cap()
             ? subheap.budget.shared->subheaps
             : all_;
}

Block* SubheapSet::take_from_rivals(Subheap& subheap, const BlockNeed& need, HeapLock& lock,
                                    Shortage& shortage) {
  if (!subheap.budget.is_bound_by_total_cap()) return nullptr;
  if (subheap.budget.shared && subheap.budget.is_bound_by_shared_cap()) {
    // The subheap's own pending memory will soon be ready, whereas the rivals would have to take
    // theirs back.
    if (subheap.counts.pending && subheap.survey().largest_stretch >= need.size) return nullptr;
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

// Rivals' pending blocks count only if a total cap is in the way, since only then are they
// collected.
bool SubheapSet::pending_work_would_serve(Subheap& subheap, const BlockNeed& need,
                                          Shortage shortage) const {
  if (shortage == Shortage::releasing) return true;
  const bool competes = subheap.budget.is_bound_by_total_cap();
  const std::vector<Subheap*>& rivals = rivals_of(subheap);
  const bool pending = std::any_of(rivals.begin(), rivals.end(), [&](const Subheap* each) {
    return each->counts.pending && (each == &subheap || (competes && !each->config.fixed));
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
  // Holoscan's own conditions ask with `in_several_blocks`. If a shared cap turned one down, the
  // run would stop with no explanation, so the cap is left to fail the request itself.
  if (in_several_blocks && subheap.budget.shared) {
    const size_t taken = subheap.counts.in_use.now + subheap.counts.set_aside;
    return size <= std::min(subheap.config.limit - taken, cap.limit - ledger_.totals().in_use.now);
  }
  return !size || subheap.has_at_hand(size) || largest_possible(subheap) >= size;
}

Exhausted SubheapSet::exhausted(Subheap& subheap, size_t size, Shortage shortage, double waited) {
  using Cause = Exhausted::Cause;
  const size_t taken = subheap.counts.in_use.now + subheap.counts.set_aside;
  size_t all_taken = ledger_.totals().in_use.now;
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
    error.cause = all_taken + size > cap.limit ? Cause::total_cap : Cause::fragmentation;
  error.hopeless = size > std::min(subheap.largest_request(), cap.limit) ||
                   (shortage == Shortage::source && subheap.exceeds_source(size));
  error.snapshot = snapshot(false);
  if (shortage == Shortage::backlog) error.awaited_operators = subheap.cache.awaited_operators();
  const SharedCap* shared = subheap.budget.shared;
  if (shared && shortage == Shortage::room) {
    const bool keeps_own = subheap.config.limit < shared->cap.limit || cap.limit < kUnlimited;
    const bool over_own = taken + subheap.block_size_for(size) > subheap.config.limit ||
                          all_taken + size > cap.limit || error.cause == Cause::block_size;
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

// A cap rises by at least a quarter, since each rise may come after a wait.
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
    return raise(cap.limit, std::max(step, cap.limit / 4));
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

// Holoscan keeps a heap for good, so its streams and events cannot wait for the destructor.
void SubheapSet::close_if_empty() {
  if (ledger_.totals().reserved.now) return;
  for (Subheap* subheap : all_) subheap->budget.source->close();
  for (auto& group : groups_) group->ordering.close();
}

Snapshot SubheapSet::snapshot(bool thorough) {
  const bool asks_cuda = thorough && !cuda::lost_to_fork();
  Snapshot snapshot{ledger_.totals(), cap.limit};
  for (const SubheapConfig& config : config_.subheaps) {
    SubheapSnapshot& sum =
        snapshot.subheaps.emplace_back(SubheapSnapshot{{}, config.kind, config.limit});
    for (const auto& group : groups_) {
      Subheap& subheap = *group->by_kind[size_t(config.kind)];
      if (thorough) subheap.cache.collect();
      const SlabBudget& budget = subheap.budget;
      // Pending blocks are not idle, so they do not count as free.
      const size_t idle = subheap.counts.reserved.now - subheap.counts.held.now;
      const size_t largest =
          std::max({budget.arena.largest_free(), subheap.cache.largest_ready(), budget.spare()});
      sum += subheap.counts;
      sum.largest_free = std::max(sum.largest_free, std::min(idle, largest));
      sum.largest_idle += std::min(idle, thorough && budget.arena.count() <= kMostSurveyed
                                             ? subheap.survey().largest_stretch
                                             : largest);
      sum.driver_reserved += asks_cuda ? budget.driver_reserved() : budget.in_slabs();
    }
  }
  for (const auto& group : groups_) snapshot.fences += group->ordering.fences_raised();
  return snapshot;
}

}  // namespace holopool
