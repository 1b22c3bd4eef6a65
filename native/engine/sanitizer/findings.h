// What the sanitizer has found, as plain data for Python to word. A bug tends to recur in every
// frame, so a repeat of a finding is only counted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "engine/block.h"

namespace holopool::sanitizer {

// Where a buffer came from.
struct Origin {
  uint32_t maker = 0;       // an operator's label, or 0 outside a tick
  int64_t frame = 0;        // counted from 1; it is 0 in the maker's start, and -1 in its stop
  std::string line, shape;  // empty if they are not known
  size_t size = 0;
  Kind memory = Kind::system;
};

struct Finding {
  enum class Bug {
    overrun,
    use_after_free,
    uninitialized,
    partly_unwritten,
    shared_write,
    write_after_send
  };
  // Why another operator could still read a buffer that was written.
  enum class Reader { on_another_branch, queued, holds, in_a_tick };
  Bug bug;
  uint32_t culprit;
  int64_t frame;
  int64_t offset;  // from the start of the buffer
  size_t length;   // of a stretch that is unwritten
  Origin buffer;
  bool is_certain = true;  // false if the culprit is a guess
  uint64_t count = 1;

  // For a write to a buffer that was sent.
  uint32_t reader = 0;
  Reader why = Reader::on_another_branch;
  bool is_proven = true;  // false if the app may keep the two apart in a way that we cannot see
  uint64_t write = 0;     // the same for one tick's writes to one buffer, whoever could read it
};

class Findings {
 public:
  // Returns whether there is news: a new finding, or a new culprit for an earlier one.
  bool add(Finding finding) {
    const bool was_counted = std::count(writes_.begin(), writes_.end(), finding.write);
    if (finding.write && !was_counted) {
      writes_.push_back(finding.write);
      if (writes_.size() > kMost) writes_.pop_front();
    }
    for (Finding& known : all) {
      const bool same_buffer = known.bug == finding.bug &&
                               known.buffer.line == finding.buffer.line &&
                               known.buffer.maker == finding.buffer.maker;
      if (!same_buffer) continue;
      // A guess gives way to a repeat whose culprit is known.
      const bool corrects = !known.is_certain && finding.is_certain;
      if (!corrects && finding.is_certain && known.culprit != finding.culprit) continue;
      const bool proves = !known.is_proven && finding.is_proven;
      const bool is_news = proves || (corrects && known.culprit != finding.culprit);
      const uint64_t count = known.count + !was_counted;
      if (corrects || proves) known = std::move(finding);
      known.count = count;
      return is_news;
    }
    if (was_counted || all.size() == kMost) return false;
    all.push_back(std::move(finding));
    return true;
  }

  std::vector<Finding> all;

 private:
  static constexpr size_t kMost = 1000;
  std::deque<uint64_t> writes_;  // the latest that were counted
};

}  // namespace holopool::sanitizer
