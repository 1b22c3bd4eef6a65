// One request's search for a block, with the heap's lock held.
//
// A subheap answers at once, with a block or with the reason that it has none. The search does
// whatever else could help, cheapest first: it waits for late releases, takes a reserved block or
// another subheap's room, waits for the GPU, asks other heaps for their idle memory, runs the app's
// pressure callbacks, waits for a free, and under `tune` raises a cap. When nothing is left to try,
// it throws Exhausted. It releases the lock while it waits.
#pragma once

#include "lone_request.h"
#include "parts.h"

namespace holopool {

class BlockSearch {
 public:
  BlockSearch(HeapParts& parts, Subheap& subheap, const BlockNeed& need, WaitPolicy policy,
              uint32_t requester, int64_t time, HeapLock& lock)
      : parts_(parts),
        subheap_(subheap),
        lock_(lock),
        need_(need),
        policy_(policy),
        requester_(requester),
        time_(time) {}

  Block& find(const RequestCapture& capture);
  Block& find_for_reservation();

  const BlockNeed& need() const { return need_; }
  // An unnamed request that claims a reservation is taken to come from the reservation's owner.
  uint32_t requester() const { return requester_; }
  int64_t time() const { return time_; }  // when the block was found
  // The idle bytes that this request could not have had without a wait. `tune` sizes pools by it.
  [[gnu::noinline]] size_t withheld() const;

 private:
  Block* take() {
    Block* const block = subheap_.take(need_, lock_, shortage_);
    return block || shortage_ != Shortage::trading ? block : take_after_a_trade();
  }
  [[gnu::noinline]] Block* take_after_a_trade();
  bool can_ever_fit() const;
  [[gnu::noinline]] void raise_cap_or_refuse();
  uint32_t claim_reservation(bool last_resort);
  [[gnu::noinline]] Block* take_temporary_of(const RequestCapture& capture);

  [[gnu::noinline]] Block& take_or_wait();
  Block* take_after_late_releases();
  Block* take_from_reservations_or_rivals();
  bool ask_other_heaps(Wait& wait);
  bool run_callbacks(Wait& wait);
  bool expects_others_memory(double seconds) const;
  bool waits_for_frees() const;
  bool should_give_up(bool pending, double seconds);
  void pause(Wait& wait, bool pending, bool is_held_up_by_a_capture, double seconds);
  Exhausted exhausted(bool pending, double seconds);

  HeapParts& parts_;
  Subheap& subheap_;
  HeapLock& lock_;
  BlockNeed need_;
  const WaitPolicy policy_;
  uint32_t requester_;
  int64_t time_;
  Shortage shortage_ = Shortage::late_releases;  // why the last `take` gave no block
  bool has_waited_ = false, has_logged_ = false;
  bool are_callbacks_spent_ = false;
  LoneRequest lone_request_;
  // Whether other heaps' idle memory is on its way back, and since when in the request's wait.
  bool is_owed_memory_ = false;
  double owed_since_ = 0;
};

}  // namespace holopool
