// How long a subheap's memory must be idle before it goes back. An operator that ticks rarely would
// lose its working set between ticks, and pay for new memory in each. So the delay grows to cover
// such an operator's period, and any pause after which the memory had to be taken again. The heap's
// lock guards this class. Times are in nanoseconds.
#pragma once

#include <algorithm>
#include <cstddef>

#include "engine/clock.h"

namespace holopool {

class ReleaseDelay {
 public:
  explicit ReleaseDelay(double seconds) : configured_(std::min(seconds, 1e9) * kSecond) {}
  int64_t configured() const { return configured_; }
  int64_t current() const { return current_; }
  void start_afresh() { *this = ReleaseDelay(double(configured_) / kSecond); }

  void note_release(size_t bytes, int64_t idle_since) {
    if (taken_again_) released_ = taken_again_ = 0;
    released_ += bytes;
    idle_since_ = idle_since;
  }

  // `period` is that of the operator that asks, or 0 if that is not known.
  void note_growth(size_t bytes, int64_t now, int64_t period) {
    if (!configured_) return;  // the app wants no memory to be kept
    current_ = std::max(current_, period + period / 4);
    if (!released_ || (taken_again_ += bytes) < released_ / 2) return;
    if (const int64_t pause = now - idle_since_; pause < kLongestPause)
      current_ = std::max(current_, 2 * pause);
    released_ = taken_again_ = 0;
  }

 private:
  // After a longer pause, taking the memory again costs too little to be worth keeping it for.
  static constexpr int64_t kLongestPause = 300 * kSecond;

  int64_t configured_, current_ = configured_;
  int64_t idle_since_ = 0;  // of the memory that went back last
  size_t released_ = 0, taken_again_ = 0;
};

}  // namespace holopool
