#include "ledger.h"

#include <utility>

#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

constexpr int64_t kMicrosecond = 1000;  // the unit of durations in a trace

}  // namespace

Account& Ledger::open_account(Kind kind, Totals* shared_totals) {
  return *accounts_.emplace_back(std::make_unique<Account>(kind, shared_totals));
}

void Ledger::close_accounts() {
  accounts_.clear();
  totals_ = {};
}

void Ledger::allocated(Account& account, Charge& charge, int64_t time, size_t detail) {
  charge.holder = charge.requester;
  charge.serial = ++last_serial_;
  charge.allocated_at = time;

  ++account.allocations;
  account.in_use.add(charge.size);
  totals_.in_use.add(charge.size);
  if (account.shared_totals) account.shared_totals->in_use.add(charge.size);
  account.requested.add(charge.requested);
  account.largest_request = std::max(account.largest_request, charge.requested);
  account.holders.allocated(charge);
  if (is_tracing()) trace_allocation(account.kind, charge, detail);
}

void Ledger::freed(Account& account, Charge& charge, int64_t time) {
  INVARIANT(account.in_use.now >= charge.size && account.requested.now >= charge.requested);
  if (is_tracing())
    add_to_trace(trace::Event::free, account.kind, charge.requested, time, charge.holder,
                 charge.serial, (time - charge.allocated_at) / kMicrosecond);
  ++account.frees;
  account.in_use.now -= charge.size;
  totals_.in_use.now -= charge.size;
  if (account.shared_totals) account.shared_totals->in_use.now -= charge.size;
  account.requested.now -= charge.requested;
  account.holders.freed(charge);
}

void Ledger::reallocated(Account& account, Charge& charge, int64_t time) {
  INVARIANT(charge.holds.empty() && !is_tracing());
  account.holders.of(charge.requester).in_ticks.freed(charge);
  charge.serial = ++last_serial_;
  charge.allocated_at = time;
  ++account.frees;
  ++account.allocations;
  account.holders.count_request(charge);
}

template <typename Change>
void Ledger::change_holder(Account& account, Charge& charge, bool raises_peaks, Change change) {
  const uint32_t giver = charge.holder;
  account.holders.recount(charge, raises_peaks, change);
  if (charge.holder == giver || !is_tracing()) return;
  const int64_t time = now();
  add_to_trace(trace::Event::give, account.kind, charge.requested, time, giver, charge.serial);
  add_to_trace(trace::Event::take, account.kind, charge.requested, time, charge.holder,
               charge.serial);
}

void Ledger::add_hold(Account& account, Charge& charge, const Hold& hold) {
  change_holder(account, charge, true, [&] { charge.holds.push_front(hold); });
  if (hold.by) account.holders.of(hold.label).in_ticks.received(charge, hold.by->tick_began());
}

void Ledger::end_hold(Account& account, Charge& charge, uint64_t number) {
  const auto is_it = [&](const Hold& each) { return each.number == number; };
  if (std::any_of(charge.holds.begin(), charge.holds.end(), is_it))
    change_holder(account, charge, false, [&] { charge.holds.remove_if(is_it); });
}

void Ledger::relabel(Account& account, Charge& charge, uint32_t requester) {
  change_holder(account, charge, true, [&] { charge.requester = requester; });
}

void Ledger::reserved(Account& account, size_t size) {
  if (account.reserved.now + size > account.reserved.peak)
    account.allocations_at_peak = account.allocations;
  account.reserved.add(size);
  totals_.reserved.add(size);
  if (account.shared_totals) account.shared_totals->reserved.add(size);
}

void Ledger::took(Account& account, size_t size) {
  reserved(account, size);
  if (reports_incidents) incidents::took_memory(size, account.kind);
}

void Ledger::unreserved(Account& account, size_t size) {
  account.reserved.now -= size;
  totals_.reserved.now -= size;
  if (account.shared_totals) account.shared_totals->reserved.now -= size;
}

void Ledger::began_waiting(Account& account, size_t size, uint32_t requester) {
  if (reports_incidents) incidents::note(Incident::Type::wait, size, account.kind);
  ++account.waits;
  ++account.holders.of(requester).waits;
}

void Ledger::ended_waiting(const Account& account, size_t size, uint32_t requester,
                           int64_t nanoseconds) {
  if (is_tracing())
    add_to_trace(trace::Event::wait, account.kind, size, now(), requester, 0,
                 nanoseconds / kMicrosecond);
}

void Ledger::failed(Account& account, size_t size, uint32_t requester) {
  ++account.failures;
  if (reports_incidents) incidents::note(Incident::Type::failure, size, account.kind);
  if (is_tracing()) add_to_trace(trace::Event::failure, account.kind, size, now(), requester);
}

void Ledger::trace_reserved() {
  if (!is_tracing()) return;
  for (const auto& account : accounts_) {
    const size_t bytes = sum_of(account->kind, &Counts::reserved);
    if (std::exchange(traced_reserved_[size_t(account->kind)], bytes) != bytes)
      add_to_trace(trace::Event::reserved, account->kind, bytes, now(), 0);
  }
}

void Ledger::trace_as_new(Kind kind, Charge& charge) {
  charge.allocated_at = now();
  trace_allocation(kind, charge, 0);
}

void Ledger::trace_allocation(Kind kind, const Charge& charge, size_t detail) {
  trace_reserved();
  add_to_trace(trace::Event::allocate, kind, charge.requested, charge.allocated_at, charge.holder,
               charge.serial, detail);
}

void Ledger::add_to_trace(trace::Event event, Kind kind, size_t size, int64_t time, uint32_t holder,
                          uint32_t serial, int64_t detail) {
  const auto clamped = uint32_t(std::clamp<int64_t>(detail, 0, UINT32_MAX));
  trace::add({uint64_t(time), size, serial, clamped, holder, trace_number_, uint8_t(kind), event});
}

size_t Ledger::sum_of(Kind kind, Gauge Counts::* gauge) const {
  size_t sum = 0;
  for (const auto& account : accounts_)
    if (account->kind == kind) sum += (*account.*gauge).now;
  return sum;
}

void Ledger::reset_peaks() {
  totals_.in_use.reset_peak();
  totals_.reserved.reset_peak();
  for (const auto& account : accounts_) {
    for (auto gauge : {&Counts::in_use, &Counts::reserved, &Counts::requested, &Counts::held,
                       &Counts::held_blocks})
      (*account.*gauge).reset_peak();
    for (HolderCounts& holder : account->holders.by_label) holder.in_use.reset_peak();
  }
}

}  // namespace holopool
