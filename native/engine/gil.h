// How the engine blocks without holding up Python's interpreter.
//
// A request may wait for the GPU or for another thread's free, and that thread may need the GIL.
// The engine has no Python in it, so it releases the GIL and runs signal handlers through hooks,
// which native/python/ fills in. HeapLock puts a heap's lock and the GIL together in a way that
// cannot deadlock.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "clock.h"
#include "lock.h"

namespace holopool {

class HeapLock;

// Lets a signal end a wait. Each wait has its own.
struct SignalWatch {
  virtual ~SignalWatch() = default;
  virtual void check(HeapLock& lock) = 0;  // throws to end the wait
};

struct InterpreterHooks {
  void* (*let_go)() = [] { return static_cast<void*>(nullptr); };  // releases the GIL, if held
  void (*take_back)(void* token) = [](void*) {};
  void (*drop)(void* keepalive) = [](void*) {};  // drops a Python reference; safe under a lock
  std::unique_ptr<SignalWatch> (*watch_signals)() = [] { return std::unique_ptr<SignalWatch>(); };
  // Waits, for at most so many nanoseconds, for the frees that the framework has queued.
  void (*finish_late_releases)(int64_t timeout) = [](int64_t) {};
  // Whether the app has a Python thread that could free memory, beside this one.
  bool (*has_other_threads)() = [] { return true; };
  // The app's file and line, if this thread is running Python.
  std::string (*current_line)() = [] { return std::string(); };
};
inline InterpreterHooks interpreter;

// From `engage` until this object is destroyed, the thread does not hold the GIL.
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

// Work that an earlier holder of a heap's lock left undone. The next holder finishes the work
// before it looks at anything, unless it only adds to that work. See heap/recent_frees.h.
struct DeferredWork {
  virtual void finish_deferred(HeapLock& lock) noexcept = 0;
};
struct HeapMutex : Lock {
  std::atomic<DeferredWork*> deferred{nullptr};  // changes only under the lock
};

// Holds a heap's lock. No thread waits for the lock while it has the GIL, or for the GIL while it
// has the lock. The GIL is kept unless a call will block, since getting it back can take 5 ms.
class HeapLock {
 public:
  struct LeavingDeferredWork {};
  HeapLock(HeapMutex& mutex, LeavingDeferredWork) : mutex_(mutex) {
    if (!mutex_.try_lock()) contend();
  }
  explicit HeapLock(HeapMutex& mutex) : HeapLock(mutex, LeavingDeferredWork{}) { catch_up(); }
  ~HeapLock() { mutex_.unlock(); }

  void catch_up() {
    if (DeferredWork* work = mutex_.deferred.load(std::memory_order_relaxed))
      work->finish_deferred(*this);
  }
  // Releases the GIL until this object is destroyed, and keeps the lock.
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
  Unblocked unblocked_;  // takes the GIL back after the lock has been released
};

}  // namespace holopool
