// A copy of a heap's figures, which can be read once the heap's lock has been released. It adds
// the caps and the state of the free space to what the ledger has counted.
#pragma once

#include <vector>

#include "engine/ledger/counts.h"
#include "engine/memory_kind.h"

namespace holopool {

// The subheaps of one kind, summed over all devices.
struct SubheapSnapshot : Counts {
  Kind kind;
  size_t limit, driver_reserved = 0, largest_free = 0, largest_idle = 0;
};

struct Snapshot {
  Totals totals;
  size_t limit = kUnlimited;  // the cap on `totals.reserved`
  std::vector<SubheapSnapshot> subheaps{};
  size_t fences = 0;
  size_t peak_cached_in_ticks = 0;  // of counted memory: how much its cache grew by in ticks
};

}  // namespace holopool
