// Sleeping until memory may have come back. Use both classes with the heap's lock held.
#pragma once

#include <algorithm>
#include <climits>
#include <thread>

#include "cuda/captures.h"
#include "engine/gil.h"
#include "errors.h"
#include "inspector.h"

namespace holopool {

struct Sleepers {
  void wake() {
    if (count) {
      ++calls;
      calls.wake(INT_MAX);
    }
  }
  size_t count = 0;
  Futex calls;
};

class Wait {
 public:
  Wait(Sleepers& sleepers, HeapLock& lock) : sleepers_(sleepers), lock_(lock) {}
  int64_t nanoseconds() const { return read_clock() - started_; }
  double seconds() const { return double(nanoseconds()) / kSecond; }

  // A free wakes the sleeper at once. Finished GPU work tells nobody, so it is also polled for, at
  // an eighth of the time waited so far.
  void sleep() {
    const int64_t waited = nanoseconds();
    const timespec longest{0, std::min(waited / 8, 5 * kMillisecond)};
    const uint32_t seen = sleepers_.calls;
    ++sleepers_.count;
    const auto doze = [&] { sleepers_.calls.sleep_while(seen, &longest); };
    lock_.unlocked([&] {
      if (waited < 50'000) return std::this_thread::yield();
      Inspector* const inspector = tick_inspector;
      inspector ? void(started_ += inspector->while_asleep(doze)) : doze();
    });
    --sleepers_.count;
  }

  // The same, for a wait that has no end of its own: a signal can end it.
  void pause() {
    if (!signals_) signals_ = interpreter.watch_signals();
    sleep();
    if (signals_) signals_->check(lock_);
  }

  // Another thread's capture ends, unless that thread waits for this one. This thread's own never
  // will, and a capture that nobody reported may be its own.
  void pause_for_capture(double timeout, const char* advice) {
    constexpr double kLongestCapture = 30;  // seconds. One may have kernels to compile
    if (cuda::only_other_threads_capture()) {
      blamed_another_thread_at_ = seconds();
    }
    const double limit = std::min(blamed_another_thread_at_, kLongestCapture) + 1;
    if (seconds() >= std::max(limit, timeout)) throw Error(Fault::capture, advice);
    pause();
  }

 private:
  Sleepers& sleepers_;
  HeapLock& lock_;
  int64_t started_ = read_clock();
  double blamed_another_thread_at_ = 0;
  std::unique_ptr<SignalWatch> signals_;
};

}  // namespace holopool
