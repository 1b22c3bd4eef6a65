// Tells when a request under a budget would wait in vain.
//
// A full budget makes a request wait for a free, since frames in flight will come back. But an
// operator may catch the error and try a smaller batch, and each failure would then cost it the
// whole timeout. Only another tick, or a thread outside ticks, can free memory meanwhile. So the
// request fails at once where there is neither.
#pragma once

#include "engine/pipeline/pipeline.h"
#include "idle_timer.h"

namespace holopool {

class LoneRequest {
 public:
  // Call it before each pause. It may release the lock, and then returns true: the caller must look
  // for a block again, and `is_alone` is settled for the rest of the request.
  bool has_just_found_out(int64_t waited, HeapLock& lock) {
    if (has_asked_ || !ticking || IdleTimer::runs_under_way != 1) return false;
    const std::optional<int64_t> patience = ticking->pipeline().time_until_at_rest;
    const uint64_t ended = ticks_ended;
    if (ticks_begun != ended + 1 || std::exchange(ticks_ended_before_, ended) != ended)
      last_saw_a_tick_ = waited;
    if (!patience || ticks_begun != ended + 1 || waited - last_saw_a_tick_ < *patience)
      return false;
    has_asked_ = true;
    // A thread that let one whole wait of this tick pass will hardly help with the next.
    if (ticking->tick_that_waited_in_vain == ticking->tick_began())
      is_alone_ = true;
    else
      lock.unlocked([&] { is_alone_ = !interpreter.has_other_threads(); });
    return true;
  }
  bool is_alone() const { return is_alone_; }
  static void note_a_wait_in_vain() {
    if (ticking) ticking->tick_that_waited_in_vain = ticking->tick_began();
  }

 private:
  bool has_asked_ = false, is_alone_ = false;
  uint64_t ticks_ended_before_ = 0;
  int64_t last_saw_a_tick_ = 0;
};

}  // namespace holopool
