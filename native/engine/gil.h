// How the engine blocks without holding up the interpreter, which it knows only through hooks.
#pragma once

#include <time.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "lock.h"

namespace holopool {

class HeapLock;

// Lives for one wait.
struct SignalWatch {
  virtual ~SignalWatch() = default;
  virtual void check(HeapLock& lock) = 0;  // throws to end the wait
};

struct InterpreterHooks {
  void* (*let_go)() = [] { return static_cast<void*>(nullptr); };  // of the GIL, if held
  void (*take_back)(void* token) = [](void*) {};
  void (*drop)(void* keepalive) = [](void*) {};  // called under the heap's lock
  std::unique_ptr<SignalWatch> (*watch_signals)() = [] { return std::unique_ptr<SignalWatch>(); };
  // Waits, for at most so many nanoseconds, for the frees that the framework has queued.
  void (*finish_late_releases)(int64_t timeout) = [](int64_t) {};
  // The app's file and line, if this thread is running Python.
  std::string (*current_line)() = [] { return std::string(); };
};
inline InterpreterHooks interpreter;

// Once engaged, and until it is destroyed, this thread does not hold the GIL.
class Unblocked {
 public:
  Unblocked() = default;
  Unblocked(const Unblocked&) = delete;
  ~Unblocked() {
    if (token_) interpreter.take_back(token_);
  }
  void engage() {
    if (!token_) token_ = interpreter.let_go();
  }

 private:
  void* token_ = nullptr;
};

// What a holder of the lock left undone. The next finishes it before it looks at anything.
struct DeferredWork {
  virtual void finish(HeapLock& lock) noexcept = 0;
};
struct HeapMutex : Lock {
  std::atomic<DeferredWork*> deferred{nullptr};  // changes only under the lock
};

// A hold on a heap's lock. No thread waits for the lock with the GIL, or for the GIL with the
// lock. The GIL is kept unless a call will block, since getting it back can take 5 ms.
class HeapLock {
 public:
  struct LeavingDeferredWork {};
  HeapLock(HeapMutex& mutex, LeavingDeferredWork) : mutex_(mutex) {
    if (!mutex_.try_lock()) contend();
  }
  explicit HeapLock(HeapMutex& mutex) : HeapLock(mutex, LeavingDeferredWork{}) { catch_up(); }
  ~HeapLock() { mutex_.unlock(); }

  void catch_up() {
    if (DeferredWork* work = mutex_.deferred.load(std::memory_order_relaxed)) work->finish(*this);
  }
  void will_block() { unblocked_.engage(); }

  // Makes the call with neither the lock nor the GIL.
  template <typename Call>
  void unlocked(Call call) {
    struct Relock {
      ~Relock() {
        lock.mutex_.lock();
        lock.catch_up();
      }
      HeapLock& lock;
    };
    will_block();
    mutex_.unlock();
    const Relock relock{*this};
    call();
  }

 private:
  [[gnu::noinline]] void contend() {
    if (mutex_.try_lock_for_a_moment()) return;
    will_block();
    mutex_.lock();
  }

  HeapMutex& mutex_;
  Unblocked unblocked_;  // it ends after the lock is released
};

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;

inline int64_t read_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace holopool
