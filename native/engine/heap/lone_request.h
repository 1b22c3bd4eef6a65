// Tells when a request under a budget would wait in vain.
//
// A full budget makes a request wait for a free, since frames in flight will come back. But an
// operator may catch the error and try a smaller batch, and each failure would then cost it the
// whole timeout. Only another tick, or a thread outside ticks, can free memory meanwhile. We cannot
// see every such thread, so an operator's first request always gives them a chance. Once it has
// waited in vain and gone on, its requests give up as soon as nothing moves.
#pragma once

#include "engine/pipeline/pipeline.h"
#include "idle_timer.h"

namespace holopool {

class LoneRequest {
 public:
  // Call it before each pause. It may release the lock, and then returns true: the caller must look
  // for a block again.
  bool looks_for_company(int64_t waited, HeapLock& lock) {
    if (!ticking) return false;
    const uint64_t ended = ticks_ended;
    const bool has_one_ended = std::exchange(ticks_ended_before_, ended) != ended;
    if (ticks_begun != ended + 1 || has_one_ended) last_saw_a_tick_ = waited;
    standstill_ = waited - last_saw_a_tick_;
    if (is_alone_) return false;
    is_alone_ = ticking->pipeline().ticks_one_at_a_time && IdleTimer::runs_under_way == 1;
    if (*is_alone_) lock.unlocked([&] { is_alone_ = !interpreter.has_other_threads(); });
    return true;
  }

  bool waits_in_vain() const {
    if (!is_alone_) return false;
    if (!ticking->has_waited_in_vain) return *is_alone_ && standstill_ >= kChanceForACallback;
    return *is_alone_ || standstill_ >= kLongestDispatch + 2 * ticking->pipeline().longest_period;
  }
  void note_outcome(bool has_a_block) const {
    if (is_alone_) ticking->has_waited_in_vain = !has_a_block;
  }

 private:
  // A thread of a C library shows only while it calls into Python.
  static constexpr int64_t kChanceForACallback = 200 * kMillisecond;
  static constexpr int64_t kLongestDispatch = 50 * kMillisecond;  // of a tick that is ready

  std::optional<bool> is_alone_;  // whether no other thread that could free memory is in sight
  uint64_t ticks_ended_before_ = 0;
  int64_t last_saw_a_tick_ = 0, standstill_ = 0;
};

}  // namespace holopool
