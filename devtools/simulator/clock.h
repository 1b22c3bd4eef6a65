// Vector clocks, with which the simulator knows what is ordered before what.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sim {

struct Point {  // a place in one stream's work
  size_t slot;
  uint64_t tick;
};

// For each stream, how much of its work is known to come first.
struct Clock {
  std::vector<uint64_t> ticks;

  bool covers(Point point) const {
    return point.slot < ticks.size() && ticks[point.slot] >= point.tick;
  }

  void advance(Point point) {
    if (ticks.size() <= point.slot) ticks.resize(point.slot + 1);
    ticks[point.slot] = std::max(ticks[point.slot], point.tick);
  }

  void join(const Clock& other) {
    if (ticks.size() < other.ticks.size()) ticks.resize(other.ticks.size());
    for (size_t slot = 0; slot < other.ticks.size(); ++slot)
      ticks[slot] = std::max(ticks[slot], other.ticks[slot]);
  }
};

}  // namespace sim
