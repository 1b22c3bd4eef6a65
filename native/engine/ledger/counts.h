// A heap's figures. docs/api.md explains those that reach `stats()`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "holders.h"

namespace holopool {

struct Counts {
  Gauge in_use, reserved;
  Gauge held, held_blocks;  // live, pending or set aside: all that cannot be given away
  size_t requested = 0, pending = 0, set_aside = 0, largest_request = 0;
  size_t allocations = 0, frees = 0, failures = 0, waits = 0, system_calls = 0, cache_hits = 0;
  size_t device_waits = 0, cap_raises = 0;
  size_t allocations_at_peak = 0;  // how many there had been when `reserved` last peaked
  Holders holders;

  void operator+=(const Counts& other) {
    for (auto gauge : {&Counts::in_use, &Counts::reserved, &Counts::held, &Counts::held_blocks})
      this->*gauge += other.*gauge;
    for (auto count : {&Counts::requested, &Counts::pending, &Counts::set_aside,
                       &Counts::allocations, &Counts::frees, &Counts::failures, &Counts::waits,
                       &Counts::system_calls, &Counts::cache_hits, &Counts::allocations_at_peak,
                       &Counts::device_waits, &Counts::cap_raises})
      this->*count += other.*count;
    largest_request = std::max(largest_request, other.largest_request);
    holders += other.holders;
  }
};

// Across the pools of one heap.
struct Totals {
  Gauge in_use, reserved;
  size_t limit = kUnlimited;
  // No longer reserved, and not yet back with a source. Other threads lower it.
  std::shared_ptr<std::atomic<size_t>> releasing = std::make_shared<std::atomic<size_t>>(0);
};

struct SubheapSnapshot : Counts {
  Kind kind;
  size_t limit, driver_reserved = 0, largest_free = 0, largest_idle = 0;
};

struct Snapshot {
  Totals totals;
  std::vector<SubheapSnapshot> subheaps;
  size_t fences = 0;
  std::map<int, size_t> on_devices{};  // bytes reserved, on each device that has been used
};

}  // namespace holopool
