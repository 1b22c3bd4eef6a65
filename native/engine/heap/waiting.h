// Lets a request sleep until memory may have come back. A free can wake a sleeper, but finished GPU
// work tells nobody, so a sleeper also polls. Use both classes with the heap's lock held.
#pragma once

#include <algorithm>
#include <climits>
#include <thread>

#include "cuda/captures.h"
#include "engine/gil.h"
#include "errors.h"
#include "inspector.h"
#include "listeners.h"

namespace holopool {

// The threads that sleep on one heap. While there are any, it listens for frees.
class Sleepers : private Listener {
 public:
  explicit Sleepers(Listeners& listeners) : listeners_(listeners) {}
  bool any() const { return count_; }
  void wake() {
    if (!count_) return;
    ++wake_calls_;
    wake_calls_.wake(INT_MAX);
  }

 private:
  friend class Wait;
  void room_made() override { wake(); }
  void add(int change) {
    count_ += change;
    listeners_.set(*this, count_);
  }

  Listeners& listeners_;
  int count_ = 0;
  Futex wake_calls_;
};

class Wait {
 public:
  Wait(Sleepers& sleepers, HeapLock& lock) : sleepers_(sleepers), lock_(lock) {}
  int64_t nanoseconds() const { return read_clock() - started_; }
  double seconds() const { return double(nanoseconds()) / kSecond; }

  // Sleeps until a free, or for an eighth of the time waited so far.
  void sleep() {
    const int64_t waited = nanoseconds();
    const timespec longest{0, std::min(waited / 8, 5 * kMillisecond)};
    const uint32_t seen = sleepers_.wake_calls_;
    sleepers_.add(1);
    const auto doze = [&] { sleepers_.wake_calls_.sleep_while(seen, &longest); };
    lock_.unlocked([&] {
      if (waited < 50'000) return std::this_thread::yield();
      Inspector* const inspector = tick_inspector;
      if (!inspector) return doze();
      started_ += inspector->while_asleep(doze);  // time lost to the sanitizer does not count
    });
    sleepers_.add(-1);
  }

  // Makes the call without the lock. The heap cannot be reconfigured meanwhile, as during a sleep.
  template <typename Call>
  void unlocked(Call call) {
    struct Absence {
      ~Absence() { sleepers.add(-1); }
      Sleepers& sleepers;
    } const absence{sleepers_};
    sleepers_.add(1);
    lock_.unlocked(call);
  }

  // As `sleep`, for a wait that has no time limit, and that a signal must therefore be able to end.
  void pause() {
    if (!signals_) signals_ = interpreter.watch_signals();
    sleep();
    if (signals_) signals_->check(lock_);
  }

  // As `pause`, while a graph capture is in the way. It throws once the wait looks hopeless.
  // Another thread's capture will end, unless that thread waits for this one. This thread's own
  // capture never will, and a capture that nobody reported may be its own.
  void pause_for_capture(double timeout, const char* advice) {
    constexpr double kLongestCapture = 30;  // seconds; a capture may compile kernels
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
