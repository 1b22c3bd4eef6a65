// How long a subheap's memory must be idle before it goes back. An operator that ticks rarely would
// lose its working set between ticks, and pay for new memory in each. So a slab is kept for longer
// if it serves such an operator, or replaces memory that went back too soon. Other slabs keep the
// configured delay. The heap's lock guards this class. Times are in nanoseconds.
#pragma once

#include <algorithm>
#include <cstddef>

#include "arena.h"
#include "engine/clock.h"

namespace holopool {

class ReleaseDelay {
 public:
  explicit ReleaseDelay(double seconds) : configured_(std::min(seconds, 1e9) * kSecond) {}
  int64_t configured() const { return configured_; }
  void forget_releases() { released_ = 0; }

  void note_release(size_t bytes, int64_t idle_since) {
    released_ += bytes;
    idle_since_ = idle_since;
  }

  void note_new_slab(Slab& slab, int64_t now) {
    const int64_t pause = now - idle_since_;
    if (pause > kLongestPause) forget_releases();
    if (released_ >= slab.size / 2) keep(slab, 2 * pause);
    released_ -= std::min(released_, slab.size);
  }

  // For a new block of an operator with this period. A small block must not keep a large slab.
  void note_period(const Block& block, int64_t period) const {
    if (block.size >= block.slab->size / 4) keep(*block.slab, period + period / 4);
  }

 private:
  // After a longer pause, taking the memory again costs too little to be worth keeping it for.
  static constexpr int64_t kLongestPause = 300 * kSecond;

  // With a delay of 0, the app wants no memory to be kept.
  void keep(Slab& slab, int64_t time) const {
    if (configured_) slab.extra_delay = std::max(slab.extra_delay, time - configured_);
  }

  const int64_t configured_;
  size_t released_ = 0;     // the bytes that went back by the delay, and were not taken again
  int64_t idle_since_ = 0;  // of the latest of them
};

}  // namespace holopool
