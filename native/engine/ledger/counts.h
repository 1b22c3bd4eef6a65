// The figures that a ledger keeps. docs/api.md explains those that reach `stats()`.
#pragma once

#include <algorithm>

#include "holders.h"

namespace holopool {

// The figures of one account, or the sum of several.
struct Counts {
  Gauge in_use, reserved, requested;
  size_t largest_request = 0;
  size_t allocations = 0, frees = 0, failures = 0, waits = 0;
  size_t allocations_at_peak = 0;  // how many there had been when `reserved` last peaked
  Holders holders;

  // These describe an allocator's inner workings, and the allocator updates them directly. They
  // stay 0 for memory that is only observed.
  Gauge held, held_blocks;  // live, pending or set aside: all that cannot be given away
  size_t pending = 0, set_aside = 0;
  size_t system_calls = 0, cache_hits = 0, device_waits = 0, cap_raises = 0;

  void operator+=(const Counts& other) {
    for (auto gauge : {&Counts::in_use, &Counts::reserved, &Counts::requested, &Counts::held,
                       &Counts::held_blocks})
      this->*gauge += other.*gauge;
    for (auto count :
         {&Counts::pending, &Counts::set_aside, &Counts::allocations, &Counts::frees,
          &Counts::failures, &Counts::waits, &Counts::system_calls, &Counts::cache_hits,
          &Counts::allocations_at_peak, &Counts::device_waits, &Counts::cap_raises})
      this->*count += other.*count;
    largest_request = std::max(largest_request, other.largest_request);
    holders += other.holders;
  }
};

// Bytes over several accounts. These peaks are exact, whereas a sum of peaks is an upper bound.
struct Totals {
  Gauge in_use, reserved;
};

}  // namespace holopool
