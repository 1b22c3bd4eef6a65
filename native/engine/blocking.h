// How the engine blocks without holding up its host, which it knows only through `Host`.
#pragma once

#include <time.h>

#include <cstdint>
#include <mutex>

#include "lock.h"

namespace holopool {

struct Host {
  void* (*let_go)() = [] { return static_cast<void*>(nullptr); };  // of the GIL, if held
  void (*take_back)(void* token) = [](void*) {};
  void (*drop)(void* keepalive) = [](void*) {};  // called under the heap's lock
};
extern Host host;

// Once engaged, and until it is destroyed, this thread does not hold the GIL.
class Unblocked {
 public:
  Unblocked() = default;
  Unblocked(const Unblocked&) = delete;
  ~Unblocked() {
    if (token_) host.take_back(token_);
  }
  void engage() {
    if (!token_) token_ = host.let_go();
  }

 private:
  void* token_ = nullptr;
};

// A hold on a heap's lock. No thread waits for the lock with the GIL, or for the GIL with the
// lock. The GIL is kept unless a call will block, since getting it back can take 5 ms.
class Turn {
 public:
  explicit Turn(Lock& mutex) : lock(mutex, std::try_to_lock) {
    if (!lock) contend();
  }
  void will_block() { unblocked_.engage(); }

  // Makes the call with neither the lock nor the GIL.
  template <typename Call>
  void unlocked(Call call) {
    struct Relock {
      ~Relock() { lock.lock(); }
      std::unique_lock<Lock>& lock;
    };
    will_block();
    lock.unlock();
    const Relock relock{lock};
    call();
  }

 private:
  void contend();
  Unblocked unblocked_;  // declared first, so that it ends after the lock is released

 public:
  std::unique_lock<Lock> lock;
};

// Notices Ctrl-C on any thread while it exists, and passes the signal on to its usual handler.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  ~InterruptWatch();
  void check(Turn& turn) const;  // throws after a Ctrl-C

 private:
  unsigned seen_;
};

inline int64_t read_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace holopool
