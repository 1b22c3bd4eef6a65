// Records who holds which bytes: totals and peaks by operator, growth, and trace events.
//
// Reports should look the same whoever allocated the memory. So the ledger knows nothing of heaps
// or blocks, and makes no allocation decision. A reporter opens an Account for each kind of memory,
// keeps a Charge for each live allocation, and tells the ledger what happens to it.
//
// The ledger has no lock of its own: its reporter must serialise all calls.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "counts.h"
#include "engine/clock.h"
#include "engine/memory_kind.h"
#include "engine/trace/trace.h"
#include "errors.h"
#include "incidents.h"

namespace holopool {

// The figures of one kind of memory. A ledger may have several of a kind, as for several devices.
struct Account : Counts {
  Account(Kind kind, Totals* shared_totals) : kind(kind), shared_totals(shared_totals) {}
  const Kind kind;
  Totals* const shared_totals;  // totals that span several ledgers, as a budget's do, or null
};

class Ledger {
 public:
  // The account stays valid until `close_accounts`, which also clears the totals.
  Account& open_account(Kind kind, Totals* shared_totals = nullptr);
  void close_accounts();

  // The time to pass to the calls below. Only a trace needs the precise, slower clock.
  int64_t now() const {
    return read_clock(is_tracing() ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE);
  }

  // `detail` goes only into the trace, where `tune` reads it. docs/traces.md says what it means.
  void allocated(Account& account, Charge& charge, int64_t time, size_t detail = 0);
  void freed(Account& account, Charge& charge, int64_t time);
  // Counts a free followed by an equal allocation, which leave every amount as it was. The charge
  // must have no holds, and the ledger must not be tracing.
  void reallocated(Account& account, Charge& charge, int64_t time);

  // These change whom a live allocation counts under.
  void add_hold(Account& account, Charge& charge, const Hold& hold);
  void end_hold(Account& account, Charge& charge, uint64_t number);
  void relabel(Account& account, Charge& charge, uint32_t requester);

  // Memory was taken from CUDA or the OS, or was given back.
  void reserved(Account& account, size_t size);
  void unreserved(Account& account, size_t size);
  // As `reserved`, if the memory was taken just now and was not merely moved or noticed.
  void took(Account& account, size_t size);

  // What happened to a request that could not be served at once.
  void began_waiting(Account& account, size_t size, uint32_t requester);
  void ended_waiting(const Account& account, size_t size, uint32_t requester, int64_t nanoseconds);
  void failed(Account& account, size_t size, uint32_t requester);

  // From now on events go to the process's trace, under this number. 0 turns that off.
  void trace_as(uint16_t number) { trace_number_ = number; }
  bool is_tracing() const { return trace_number_; }
  // Traces the reserved bytes of each kind, if they have changed. One request may take and give
  // back many slabs, so the reporter calls this when it has finished. `allocated` calls it too.
  void trace_reserved();
  void trace_as_new(Kind kind, Charge& charge);  // for an allocation from before the trace began

  const Totals& totals() const { return totals_; }
  const std::vector<std::unique_ptr<Account>>& accounts() const { return accounts_; }
  size_t sum_of(Kind kind, Gauge Counts::* gauge) const;
  void reset_peaks();

  bool reports_incidents = true;  // false if the memory is holopool's own

 private:
  template <typename Change>
  void change_holder(Account& account, Charge& charge, bool raises_peaks, Change change);
  [[gnu::noinline]] void trace_allocation(Kind kind, const Charge& charge, size_t detail);
  [[gnu::noinline]] void add_to_trace(trace::Event event, Kind kind, size_t size, int64_t time,
                                      uint32_t holder, uint32_t serial = 0, int64_t detail = 0);

  Totals totals_;
  uint32_t last_serial_ = 0;
  uint16_t trace_number_ = 0;
  std::vector<std::unique_ptr<Account>> accounts_;
  std::array<size_t, kKinds> traced_reserved_{};
};

}  // namespace holopool
