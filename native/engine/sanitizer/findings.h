// What the sanitizer has found. A repeat is only counted.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/block.h"

namespace holopool::sanitizer {

struct Origin {
  uint32_t maker = 0;       // an operator's label, or 0 outside a tick
  int64_t frame = 0;        // from 1. In its start it is 0, and in its stop -1
  std::string line, shape;  // where they are known
  size_t size = 0;
  Kind memory = Kind::system;
};

struct Finding {
  enum class Bug { overrun, use_after_free, uninitialized, partly_unwritten, shared_write };
  Bug bug;
  uint32_t culprit;
  int64_t frame;
  int64_t offset;  // from the start of the buffer
  size_t length;   // of a stretch that is unwritten
  Origin buffer;
  bool is_certain = true;  // of its culprit
  uint64_t count = 1;
};

class Findings {
 public:
  // Returns whether it is new.
  bool add(Finding finding) {
    for (Finding& known : all) {
      const bool same_buffer = known.bug == finding.bug &&
                               known.buffer.line == finding.buffer.line &&
                               known.buffer.maker == finding.buffer.maker;
      if (!same_buffer) continue;
      // A guess gives way to a repeat whose culprit is known.
      const bool corrects = !known.is_certain && finding.is_certain;
      if (!corrects && finding.is_certain && known.culprit != finding.culprit) continue;
      const bool is_news = corrects && known.culprit != finding.culprit;
      const uint64_t count = known.count + 1;
      if (corrects) known = std::move(finding);
      known.count = count;
      return is_news;
    }
    if (all.size() == kMost) return false;
    all.push_back(std::move(finding));
    return true;
  }

  std::vector<Finding> all;

 private:
  static constexpr size_t kMost = 1000;
};

}  // namespace holopool::sanitizer
