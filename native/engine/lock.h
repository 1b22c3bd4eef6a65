// A mutex built on Linux's futex. Unlike std::mutex it can be inlined, which saves a sixth of the
// time of an allocate and a free.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace holopool {

struct Futex : std::atomic<uint32_t> {
  Futex() : atomic(0) {}
  // May return early.
  void sleep_while(uint32_t value, const timespec* longest = nullptr) {
    syscall(SYS_futex, this, FUTEX_WAIT_PRIVATE, value, longest);
  }
  void wake(int sleepers) { syscall(SYS_futex, this, FUTEX_WAKE_PRIVATE, sleepers); }
};

class Lock {
 public:
  bool try_lock() {
    uint32_t expected = kOpen;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  // Spins briefly. Each try takes the cache line from the lock's holder and so slows it, which is
  // why the tries are few and far apart.
  bool try_lock_for_a_moment() {
    for (int pauses = 32; pauses <= 128; pauses *= 2) {
      for (int count = 0; count < pauses; ++count) pause();
      if (try_lock()) return true;
    }
    return false;
  }
  void lock() {
    if (try_lock()) return;
    while (state_.exchange(kWanted, std::memory_order_acquire) != kOpen)
      state_.sleep_while(kWanted);
  }
  void unlock() {
    if (state_.exchange(kOpen, std::memory_order_release) == kWanted) state_.wake(1);
  }

 private:
  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  static constexpr uint32_t kOpen = 0, kHeld = 1, kWanted = 2;
  Futex state_;
};

}  // namespace holopool
