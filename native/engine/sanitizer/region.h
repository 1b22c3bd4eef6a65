// The memory of one buffer, between two guards, from its allocation to the end of its quarantine.
#pragma once

#include <set>

#include "backing.h"
#include "findings.h"

namespace holopool::sanitizer {

struct Region {
  Span front_guard() const { return {whole.address, buffer.address - whole.address}; }
  Span back_guard() const { return {buffer.end(), whole.end() - buffer.end()}; }

  Backing* backing;
  Span whole, buffer;
  uint32_t salt;
  Origin origin;

  std::set<uint32_t> receivers{};    // the Python operators that it has reached
  std::set<uint32_t> shared_with{};  // the receivers of an output that has several
  bool outlived_its_tick = false, was_judged = false;
  // What a C++ operator left unwritten. It is a finding once the buffer turns out to have been
  // sent.
  std::optional<Finding> if_sent{};

  bool is_released = false;  // but not yet in quarantine
  uint64_t released_in = 0;  // a frame of its maker's
  bool missed_a_tick = false;
};

}  // namespace holopool::sanitizer
