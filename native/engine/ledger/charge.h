// The ledger's record of one live allocation. Whoever reports the allocation stores the record,
// so the ledger needs no table of addresses, and a report needs no look-up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace holopool {

class Operator;

// An operator that received a live allocation, and still has it.
struct Hold {
  uint32_t label;
  uint64_t number;               // identifies the hold when it ends
  std::shared_ptr<Operator> by;  // null if the operator's ticks are not watched
  bool counted = false;          // whether the bytes count under `label` because of this hold
};

struct Charge {
  // The reporter sets these before it calls `Ledger::allocated`.
  size_t size = 0;         // the bytes that count as in use, after any rounding
  size_t requested = 0;    // the bytes that were asked for
  uint32_t requester = 0;  // the label of the operator or share that asked, or 0

  // The ledger sets the rest.
  uint32_t holder = 0;  // the one label that traces attribute the allocation to
  uint32_t serial = 0;  // numbers a ledger's allocations, and ties a free to its allocation
  int64_t allocated_at = 0;
  std::vector<Hold> holds{};
};

}  // namespace holopool
