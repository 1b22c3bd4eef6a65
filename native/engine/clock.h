// Time, in nanoseconds. The hot path reads the coarse clock, which is much cheaper.
#pragma once

#include <time.h>

#include <cstdint>

namespace holopool {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;

inline int64_t read_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace holopool
