// A tensor that came from Python needs the GIL to end. So if a C++ operator drops it last, it is
// freed later, on another thread (see holoscan/tensor_releases.h). A heap that ignored those late
// releases would grow, or fail, for memory that nobody uses. So while any is under way, it first
// waits for them. The heap's lock guards this class.
#pragma once

#include "engine/fit/subheap_set.h"

namespace holopool {

class LateReleases {
 public:
  // The longest waits.
  static constexpr int64_t kBeforeGrowing = 50 * kMillisecond, kBeforeFailing = kSecond;

  explicit LateReleases(const SubheapSet& subheaps) : subheaps_(subheaps) {}

  // How early in its search a request should stop and wait. A wait costs two thread switches, so
  // each tick makes the early one only once.
  LateReleaseWait wait_for_a_request(const Subheap& subheap) const;
  static LateReleaseWait wait_for_a_reservation(const Subheap& subheap);
  void note_wait_in_this_tick();

  // Waits, without the lock, for the releases that are queued now. Returns false, with no wait, if
  // none could make room in the subheap.
  [[gnu::noinline]] bool await(const Subheap& subheap, int64_t timeout, HeapLock& lock);

 private:
  const SubheapSet& subheaps_;
  uint64_t last_tick_that_waited_ = 0;  // on the tick clock
};

}  // namespace holopool
