// The thread that gives idle memory back when no further request comes to do so.
//
// It exists only while some heap has more than it would keep for good. It is never joined at exit,
// so it cannot keep the process alive, and it takes no signal. Lifecycle::sweep_unasked decides
// what goes back. Any thread may call this class, even under a heap's lock, except where noted.
#pragma once

#include <atomic>

namespace holopool {

class IdleTimer {
 public:
  static void ensure_running() {
    if (!is_started_.load(std::memory_order_relaxed)) start();
  }
  // Ends the thread, and waits for that, so call it with no heap's lock. Around a fork, this keeps
  // Python from warning that a process with threads has forked. At exit, nothing resumes it.
  static void pause();
  static void resume();

  // A CUDA free can stall a frame, so while this is above 0 only system memory goes back unasked.
  static inline std::atomic<int> runs_under_way{0};
  // Set by `--fail-on late-allocation`: during a run, nothing goes back for having been idle.
  static inline std::atomic<bool> keeps_memory_in_runs{false};

 private:
  [[gnu::noinline]] static void start() noexcept;
  static void run();
  static void forget_the_thread_at_a_fork();

  // Whether the thread runs, or will once a pause is over.
  static inline std::atomic<bool> is_started_{false};
};

}  // namespace holopool
