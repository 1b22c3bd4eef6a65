// The sanitizer's record of one buffer: its memory between two guards, and where it has been sent.
// It lasts from the allocation to the end of the quarantine.
#pragma once

#include <list>
#include <set>

#include "deliveries.h"

namespace holopool::sanitizer {

constexpr size_t kLargestQuarantine = 256 << 20;

struct Region {
  Span front_guard() const { return {whole.address, buffer.address - whole.address}; }
  Span back_guard() const { return {buffer.end(), whole.end() - buffer.end()}; }
  // Only the guards of a huge region are filled, since the app may never need its pages.
  bool is_huge() const { return whole.size > kLargestQuarantine; }

  Backing* backing;
  Span whole, buffer;
  uintptr_t device_address;  // of the whole
  uint64_t salt;
  Origin origin;
  // A round lasts from one `check_all` to the next. The guards were intact when `round_checked`
  // began.
  uint64_t round_made = 0, round_checked = 0;
  std::list<Region*>::iterator in_recent{};

  std::set<uint32_t> receivers{};  // the Python operators that it has reached
  Deliveries deliveries{};
  bool outlived_its_tick = false, was_checked_for_unwritten = false;
  // What a C++ operator left unwritten, in case the buffer turns out to have been sent.
  std::optional<Finding> if_sent{};

  uint64_t release = 0;      // its place among all releases, from 1
  uint32_t released_by = 0;  // an operator's label, or 0 outside a tick
  uint64_t released_in = 0;  // its maker's frame number at the release
  uint64_t round_released = 0;
  bool missed_a_tick = false;  // the last check looked only at its ends
};

}  // namespace holopool::sanitizer
