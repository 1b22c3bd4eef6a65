// What an operator keeps from one tick to the next, over a run. A peak can hide a slow leak, since
// scratch buffers and frames in flight raise it too. The least that an operator keeps has neither.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace holopool {

class Kept {
 public:
  static constexpr size_t kNotSeen = SIZE_MAX;

  // Call it before the operator gets memory. Only the first call of each tick counts.
  void note(uint64_t tick, size_t bytes, size_t blocks) {
    if (tick == latest_tick) return;
    if (tick < latest_tick) *this = {};  // a new run
    rises += bytes > latest_bytes;
    latest_tick = tick;
    latest_bytes = bytes;
    latest_blocks = blocks;
    while ((tick - 1) / ticks_per_window >= kMostWindows) merge_windows();
    const size_t window = (tick - 1) / ticks_per_window;
    if (least.size() <= window) least.resize(window + 1, kNotSeen);
    least[window] = std::min(least[window], bytes);
  }

  std::vector<size_t> least;  // in each window of ticks
  uint64_t ticks_per_window = 1;
  uint64_t rises = 0;  // the ticks that began with more than the one before
  uint64_t latest_tick = 0;
  size_t latest_bytes = 0, latest_blocks = 0;

 private:
  static constexpr size_t kMostWindows = 64;

  void merge_windows() {
    least.resize(kMostWindows, kNotSeen);
    for (size_t window = 0; window < kMostWindows / 2; ++window)
      least[window] = std::min(least[2 * window], least[2 * window + 1]);
    least.resize(kMostWindows / 2);
    ticks_per_window *= 2;
  }
};

}  // namespace holopool
