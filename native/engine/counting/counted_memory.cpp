#include "counted_memory.h"

#include <pthread.h>

#include "engine/heap/heap.h"
#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

// Leaked, since arrays may be freed while static objects are destroyed.
using AllCounted = std::array<CountedMemory, kCountedCount>;
AllCounted* make_all_counted() {
  using footprint::Part;
  return new AllCounted{CountedMemory(Part::libraries), CountedMemory(Part::libraries),
                        CountedMemory(Part::libraries), CountedMemory(Part::direct),
                        CountedMemory(std::nullopt)};
}
AllCounted* all_counted = [] {
  pthread_atfork(nullptr, nullptr, [] { all_counted = make_all_counted(); });
  return make_all_counted();
}();

}  // namespace

CountedMemory& CountedMemory::of(Counted whose) { return (*all_counted)[size_t(whose)]; }

CountedMemory::CountedMemory(std::optional<footprint::Part> part) : part_(part) {
  for (size_t kind = 0; kind < kKinds; ++kind) ledger_.open_account(Kind(kind));
}

uint32_t CountedMemory::allocated(const CountedAllocation& allocation) noexcept {
  const auto& [address, size, requested, kind, device, is_from_a_cache, partition, requester,
               is_from_a_cuda_pool] = allocation;
  const incidents::AddsLine adds_line;
  const std::lock_guard guard(lock_);
  // An earlier allocation is still here if its free went unseen, or is being reported just now.
  if (may_have(address))
    if (const auto earlier = entries_.find(address); earlier != entries_.end()) remove(earlier);
  try {
    Account& account = account_of(kind);
    account.holders.of(requester);  // nothing after this line and the next can throw
    Entry& entry = entries_[address];
    entry = {{size, requested}, kind, int8_t(device), is_from_a_cache};
    entry.requester = requester;
    ++live_by_hash_[hash_of(address)];
    if (!is_from_a_cache) reserve(kind, device, size);
    if (!is_from_a_cache) note_memory_taken(allocation);
    ledger_.allocated(account, entry, ledger_.now(), partition);
    if (heap_) judge_the_heap();
    return entry.serial;
  } catch (const std::bad_alloc&) {  // the app's own request succeeded, and must not fail for us
    return 0;
  }
}

// malloc and CUDA's memory pools keep what is freed, so they take more only to pass their peak. And
// malloc takes some to spare each time.
void CountedMemory::note_memory_taken(const CountedAllocation& allocation) {
  const Account& account = account_of(allocation.kind);
  if (allocation.kind != Kind::system && !allocation.is_from_a_cuda_pool)
    return incidents::took_memory(allocation.size, allocation.kind);
  constexpr size_t kSpareOfMalloc = 128 << 10;
  size_t& most = most_outside_the_heap_[size_t(allocation.kind)];
  const size_t now = account.reserved.now - reserved_by_the_heap_;
  if (now <= most) return;
  most = now + (allocation.kind == Kind::system ? kSpareOfMalloc : 0);
  incidents::took_memory(allocation.size, allocation.kind);
}

void CountedMemory::freed(uintptr_t address, std::optional<uint32_t> serial) noexcept {
  if (!may_have(address)) return;
  const std::lock_guard guard(lock_);
  const auto entry = entries_.find(address);
  if (entry != entries_.end() && (!serial || entry->second.serial == serial)) remove(entry);
}

void CountedMemory::remove(Entries::iterator found) {
  Entry& entry = found->second;
  if (entry.is_for_a_graph) {
    ForGraphs& part = *account_of(entry.kind).holders.of(entry.requester).for_graphs;
    part.bytes -= entry.size;
    --part.blocks;
  }
  ledger_.freed(account_of(entry.kind), entry, ledger_.now());
  if (!entry.is_from_a_cache) reserve(entry.kind, entry.device, -int64_t(entry.size));
  --live_by_hash_[hash_of(found->first)];
  entries_.erase(found);
}

std::optional<CountedAllocation> CountedMemory::at(uintptr_t address, uint32_t* serial) {
  const std::lock_guard guard(lock_);
  const auto found = entries_.find(address);
  if (found == entries_.end()) return {};
  const Entry& entry = found->second;
  if (serial) *serial = entry.serial;
  return CountedAllocation{address,    entry.size,   entry.requested,
                           entry.kind, entry.device, entry.is_from_a_cache};
}

void CountedMemory::keep_for_a_graph(uintptr_t from, uintptr_t to) {
  const std::lock_guard guard(lock_);
  Entries::node_type node = entries_.extract(from);
  if (!node) return;
  Entry& entry = node.mapped();
  while (!entry.holds.empty())
    ledger_.end_hold(account_of(entry.kind), entry, entry.holds.front().number);
  HolderCounts& holder = account_of(entry.kind).holders.of(entry.requester);
  if (!holder.for_graphs) holder.for_graphs = ForGraphs{holder.kept};
  holder.for_graphs->bytes += entry.size;
  ++holder.for_graphs->blocks;
  entry.is_for_a_graph = true;
  node.key() = to;
  entries_.insert(std::move(node));
  --live_by_hash_[hash_of(from)];
  ++live_by_hash_[hash_of(to)];
}

void CountedMemory::cache_changed(Kind kind, int device, int64_t bytes) noexcept {
  const incidents::AddsLine adds_line;
  if (bytes > 0) incidents::took_memory(bytes, kind);
  const std::lock_guard guard(lock_);
  if (bytes < 0) cached_in_ticks_.now -= std::min<size_t>(cached_in_ticks_.now, -bytes);
  if (bytes > 0 && ticking) cached_in_ticks_.add(bytes);
  reserve(kind, device, bytes);
}

void CountedMemory::reserve(Kind kind, int device, int64_t bytes) {
  if (part_) footprint::add(*part_, kind, device, bytes);
  // NumPy's small arrays come from malloc, whose calls to the OS we cannot see.
  account_of(kind).system_calls += kind != Kind::system;
  reserve_in_the_ledger(kind, bytes);
}

// A cache may give back memory that it took before we were there to count it.
void CountedMemory::reserve_in_the_ledger(Kind kind, int64_t bytes) {
  Account& account = account_of(kind);
  if (bytes >= 0)
    ledger_.reserved(account, bytes);
  else
    ledger_.unreserved(account, std::min<size_t>(account.reserved.now, -bytes));
  ledger_.trace_reserved();
}

void CountedMemory::set_cache(std::shared_ptr<Heap> heap) {
  const std::lock_guard guard(lock_);
  heap_ = std::move(heap);
}

bool CountedMemory::heap_changed() noexcept {
  std::unique_lock lock(lock_);
  const std::shared_ptr<Heap> heap = heap_;
  lock.unlock();
  if (!heap) return false;
  size_t reserved = 0, system_calls = 0;
  {
    const Heap::Locked parts = heap->locked();
    reserved = parts->ledger.totals().reserved.now;
    for (const auto& account : parts->ledger.accounts()) system_calls += account->system_calls;
  }
  lock.lock();
  account_of(Kind::system).system_calls = system_calls;
  const bool has_grown = reserved > reserved_by_the_heap_;
  reserve_in_the_ledger(Kind::system, reserved - std::exchange(reserved_by_the_heap_, reserved));
  judge_the_heap();
  if (!has_grown || from_elsewhere_.peak - from_elsewhere_.now < tolerated_waste()) return false;
  from_elsewhere_.reset_peak();
  return true;
}

size_t CountedMemory::tolerated_waste() {
  return std::max<size_t>(8 << 20, account_of(Kind::system).in_use.peak / 16);
}

void CountedMemory::judge_the_heap() {
  const Account& account = account_of(Kind::system);
  const size_t slack = tolerated_waste();
  from_elsewhere_.now = 0;
  from_elsewhere_.add(account.reserved.now - reserved_by_the_heap_);
  heap_is_in_the_way_.store(
      from_elsewhere_.now > slack && account.reserved.now > account.in_use.peak + slack,
      std::memory_order_relaxed);
}

void CountedMemory::note_device_wait(Kind kind) {
  const std::lock_guard guard(lock_);
  ++account_of(kind).device_waits;
  ++account_of(kind).holders.of(running_operator).device_waits;
}

uintptr_t CountedMemory::add_hold(uintptr_t address, uint64_t number) {
  const std::lock_guard guard(lock_);
  auto found = entries_.upper_bound(address);
  if (found == entries_.begin()) return 0;
  auto& [start, entry] = *--found;
  if (address - start >= entry.size) return 0;
  const Hold hold{running_operator, number, ticking ? ticking->share() : nullptr};
  ledger_.add_hold(account_of(entry.kind), entry, hold);
  return start;
}

void CountedMemory::end_hold(uintptr_t address, uint64_t number) {
  const std::lock_guard guard(lock_);
  if (const auto found = entries_.find(address); found != entries_.end())
    ledger_.end_hold(account_of(found->second.kind), found->second, number);
}

void CountedMemory::leave_graphs_out_of_growth() {
  const std::lock_guard guard(lock_);
  for (HolderCounts& holder : account_of(Kind::device).holders.by_label) {
    if (!holder.for_graphs) continue;
    holder.kept = holder.for_graphs->kept_besides;
    holder.rises = {};  // the graphs raised its peak, so only what it kept can show a leak
  }
}

void CountedMemory::trace_as(uint16_t number) {
  const std::lock_guard guard(lock_);
  const bool is_the_first = !is_tracing_.exchange(true);
  ledger_.trace_as(number);
  if (!is_the_first) return;
  for (auto& [address, entry] : entries_) ledger_.trace_as_new(entry.kind, entry);
  ledger_.trace_reserved();
}

Snapshot CountedMemory::snapshot() {
  heap_changed();
  const std::lock_guard guard(lock_);
  Snapshot snapshot{ledger_.totals()};
  snapshot.peak_cached_in_ticks = cached_in_ticks_.peak;
  for (const auto& account : ledger_.accounts()) {
    if (!account->allocations && !account->reserved.peak && !account->device_waits) continue;
    SubheapSnapshot& figures =
        snapshot.subheaps.emplace_back(SubheapSnapshot{*account, account->kind, kUnlimited});
    figures.reserved.now = figures.driver_reserved =
        std::max(figures.reserved.now, figures.in_use.now);
    figures.largest_idle = figures.reserved.now - figures.in_use.now;  // its gaps are not known
  }
  return snapshot;
}

}  // namespace holopool
