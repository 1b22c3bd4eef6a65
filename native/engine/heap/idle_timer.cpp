#include "idle_timer.h"

#include <pthread.h>
#include <signal.h>

#include <condition_variable>
#include <system_error>
#include <thread>

#include "cuda/captures.h"
#include "heap.h"

namespace holopool {
namespace {

// A heap that gains excess memory meanwhile is noticed after the longest sleep at the latest.
constexpr int64_t kShortestSleep = kMillisecond / 4, kLongestSleep = 250 * kMillisecond;

struct TimerState {
  std::mutex mutex;  // never held while a heap's lock is taken
  std::condition_variable changed;
  int pauses = 0, threads = 0;
  bool is_wanted = false;  // after the pause
};
TimerState* timer = new TimerState;  // leaked, since the thread may outlive static objects

// Returns when to look again, or nothing if no heap has anything that could go back.
std::optional<int64_t> sweep_all_heaps() {
  std::optional<int64_t> soonest;
  for (const std::shared_ptr<Heap>& heap : Heap::all()) {
    Heap::Locked parts = heap->locked();
    const bool may_call_cuda = !IdleTimer::runs_under_way && !cuda::any_capture_reported();
    std::optional<int64_t> next;
    try {
      next = parts->lifecycle.sweep_unasked(may_call_cuda, parts.lock);
    } catch (const std::exception&) {  // the heap's next request or trim reports a lasting error
    }
    if (next) soonest = std::min(*next, soonest.value_or(kLongestSleep));
  }
  return soonest;
}

}  // namespace

// A forked child has none of its parent's threads or pauses, and starts a timer when it needs one.
void IdleTimer::forget_the_thread_at_a_fork() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    timer = new TimerState;
    is_started_ = false;
  });
}

void IdleTimer::start() noexcept {
  forget_the_thread_at_a_fork();
  const std::lock_guard guard(timer->mutex);
  if (is_started_.exchange(true)) return;
  timer->is_wanted = timer->pauses;
  if (timer->pauses) return;
  sigset_t all, usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  try {
    std::thread(run).detach();
    ++timer->threads;
  } catch (const std::system_error&) {  // no thread to be had: the next request tries again
    is_started_ = false;
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
}

void IdleTimer::run() {
  pthread_setname_np(pthread_self(), "holopool idle");
  std::unique_lock lock(timer->mutex);
  for (int64_t sleep = 10 * kMillisecond;;) {
    const std::chrono::nanoseconds time(std::max(sleep, kShortestSleep));
    if (timer->changed.wait_for(lock, time, [] { return timer->pauses; })) {
      timer->is_wanted = true;
      break;
    }
    lock.unlock();
    std::optional<int64_t> next = sweep_all_heaps();
    if (!next) {
      // A heap may have grown just now, and have counted on this thread. So look once more.
      is_started_ = false;
      next = sweep_all_heaps();
      if (next && is_started_.exchange(true)) next.reset();  // another thread has been started
    }
    lock.lock();
    if (!next) break;
    sleep = *next;
  }
  --timer->threads;
  timer->changed.notify_all();
}

void IdleTimer::pause() {
  forget_the_thread_at_a_fork();
  std::unique_lock lock(timer->mutex);
  ++timer->pauses;
  timer->changed.notify_all();
  // A heap's lock can be held for long, as in a slow cudaMalloc, and an exit must not wait for
  // that.
  timer->changed.wait_for(lock, std::chrono::seconds(1), [] { return !timer->threads; });
}

void IdleTimer::resume() {
  {
    const std::lock_guard guard(timer->mutex);
    if (!timer->pauses || --timer->pauses || !std::exchange(timer->is_wanted, false)) return;
    is_started_ = false;
  }
  start();
}

}  // namespace holopool
