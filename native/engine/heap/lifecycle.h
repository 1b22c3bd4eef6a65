// Decides how much idle memory a heap keeps, from the start of a run until the heap is closed.
//
// A sweep gives back, in a bounded time, memory that has been idle for its release delay. A request
// does one now and then, and IdleTimer's thread does where no request comes. Once the run has
// ended, each free gives its own memory back at once. The heap's lock guards this class.
#pragma once

#include <atomic>

#include "engine/fit/subheap_set.h"
#include "idle_timer.h"
#include "reservations.h"
#include "waiting.h"

namespace holopool {

enum class Phase {
  unstarted,
  running,    // the heap keeps its initial sizes
  stopped,    // the run has ended, so the heap keeps only live blocks. A request restarts it
  abandoned,  // the heap's owner has gone, so it keeps only live blocks, for good
  closed,     // as abandoned, and the heap refuses requests
};

class Lifecycle {
 public:
  Lifecycle(const HeapConfig& config, SubheapSet& subheaps, Ledger& ledger,
            Reservations& reservations, Sleepers& sleepers)
      : config_(config),
        subheaps_(subheaps),
        ledger_(ledger),
        reservations_(reservations),
        sleepers_(sleepers) {}

  // These two need no lock. A dormant heap is not running, and has no memory.
  Phase phase() const { return phase_.load(std::memory_order_acquire); }
  bool is_dormant() const { return is_dormant_; }

  uint32_t run() const { return run_; }  // how many runs have ended
  bool keeps_nothing() const { return phase() >= Phase::stopped; }
  bool is_sweep_due(int64_t time) const { return time >= next_sweep_; }
  void require_open() const;

  // Starts the heap if it is not running, and does any upkeep that is due.
  void prepare_for_request(Subheap& subheap, int64_t time, HeapLock& lock);
  void note_activity(const Subheap& subheap) {
    if (is_dormant_.load(std::memory_order_relaxed)) wake();
    if (subheap.may_have_excess()) IdleTimer::ensure_running();
  }
  // For the free of a direct block, and for any free while the heap keeps nothing.
  [[gnu::noinline]] void release_after_free(Subheap& subheap, HeapLock& lock) noexcept;

  // Returns the time until it is worth calling again, or nothing if no memory could go back.
  std::optional<int64_t> sweep_unasked(bool may_call_cuda, HeapLock& lock);
  // Gives back a subheap's idle memory, for a request to another that found its source full.
  // Returns whether more is on its way.
  bool give_way(Subheap& subheap, HeapLock& lock);

  size_t trim(bool to_nothing, HeapLock& lock);  // returns the bytes given back
  void trim_without_waiting(HeapLock& lock);

  void start_afresh();  // the next request takes the initial sizes of a new config
  void stop(HeapLock& lock);
  bool close();  // returns false if the heap was closed already
  void abandon(HeapLock& lock) noexcept;

 private:
  [[gnu::noinline]] void wake();
  [[gnu::noinline]] void sweep(int64_t time, HeapLock& lock);
  void take_initial_sizes(HeapLock& lock);
  bool top_up_with_others_memory(Subheap& subheap, HeapLock& lock);
  int64_t cutoff_for(const Subheap& subheap, int64_t time) const;
  bool sweep_for_a_moment(const std::vector<Subheap*>& subheaps, int64_t time, HeapLock& lock);
  void settle_old_pending_blocks(Subheap& subheap, int64_t time);
  bool trim_subheap(Subheap& subheap, bool to_nothing, int64_t cutoff, HeapLock& lock,
                    Effort effort);
  [[gnu::noinline]] void trim_subheaps(bool to_nothing, HeapLock& lock);
  void note_trimmed();
  void cancel_reservations(HeapLock& lock);
  [[gnu::noinline]] void await_pending_blocks(int64_t timeout, HeapLock& lock);

  const HeapConfig& config_;
  SubheapSet& subheaps_;
  Ledger& ledger_;
  Reservations& reservations_;
  Sleepers& sleepers_;
  std::atomic<Phase> phase_{Phase::unstarted};
  std::atomic<bool> is_dormant_{false};
  uint32_t run_ = 0;
  int64_t next_sweep_ = 0;
  size_t frees_since_trim_ = 0;  // while it keeps nothing
  // A wait for a whole device that `settle_old_pending_blocks` has begun.
  std::future<bool> device_wait_;
  int device_waited_for_ = 0;
  int64_t device_wait_began_ = 0;
};

}  // namespace holopool
