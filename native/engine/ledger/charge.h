// The ledger's record of one live allocation. Whoever reports the allocation stores the record,
// so the ledger needs no table of addresses, and a report needs no look-up.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>

namespace holopool {

class Operator;

// The label of the operator that this thread is running, or 0. Unlike `ticking`, it is also set
// where ticks are not watched.
inline thread_local uint32_t running_operator = 0;

// An operator that received a live allocation, and still has it.
struct Hold {
  static uint64_t new_number() {
    static std::atomic<uint64_t> last{0};
    return ++last;
  }

  uint32_t label;
  uint64_t number;               // identifies the hold when it ends
  std::shared_ptr<Operator> by;  // null if the operator's ticks are not watched
  bool counted = false;          // whether the bytes count under `label` because of this hold
};

struct Charge {
  // The reporter sets `size`, `requested` and `requester` before it calls `Ledger::allocated`, and
  // the ledger sets the rest. The order of the fields leaves no gaps.
  size_t size = 0;       // the bytes that count as in use, after any rounding
  size_t requested = 0;  // the bytes that were asked for
  int64_t allocated_at = 0;
  std::forward_list<Hold> holds{};  // the newest first
  uint32_t requester = 0;           // the label of the operator or share that asked, or 0
  uint32_t holder = 0;              // the one label that traces attribute the allocation to
  uint32_t serial = 0;  // numbers a ledger's allocations, and ties a free to its allocation
};

}  // namespace holopool
