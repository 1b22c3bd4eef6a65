#include "block_search.h"

#include "other_heaps.h"

namespace holopool {
namespace {

constexpr double kMoment = 0.05;  // seconds

}  // namespace

Block& BlockSearch::find(const RequestCapture& capture) {
  try {
    if (!can_ever_fit()) raise_cap_or_refuse();
    if (parts_.reservations.any_filled()) {
      const uint32_t owner = claim_reservation(false);
      if (!requester_) requester_ = owner;
    }
    Block* block = capture.graph ? take_temporary_of(capture) : nullptr;
    // While `tune` sizes the heap, a block that only waits for its deleter must not count towards
    // the peak. So the request waits for late releases even if a block is at hand.
    const bool waits_first = need_.late_release_wait == LateReleaseWait::before_carving &&
                             parts_.config.raise_cap_on_failure;
    if (!block && !waits_first) block = take();
    return block ? *block : take_or_wait();
  } catch (const Exhausted&) {
    // A caller that does not wait is polling and will ask again, so its refusal is no failure.
    if (policy_ != WaitPolicy::none) parts_.ledger.failed(subheap_.counts, need_.size, requester_);
    throw;
  }
}

Block& BlockSearch::find_for_reservation() {
  if (need_.size > subheap_.largest_request()) raise_cap_or_refuse();
  // The request that claims the reservation will count the cache hit.
  const size_t hits = subheap_.counts.cache_hits;
  need_.may_wait_for_trade = false;  // which would release the lock
  Block* const block = take();
  subheap_.counts.cache_hits = hits;
  return block ? *block : take_or_wait();
}

size_t BlockSearch::withheld() const {
  // A reservation is filled with finished memory, whichever stream then claims it.
  const bool could_take_pending =
      subheap_.cache.stream_ordered(need_) && parts_.reservations.empty();
  return subheap_.counts.set_aside + (could_take_pending ? 0 : subheap_.cache.lagging());
}

bool BlockSearch::can_ever_fit() const {
  return need_.size <= std::min(subheap_.largest_request(), parts_.subheaps.cap.limit);
}

void BlockSearch::raise_cap_or_refuse() {
  while (!can_ever_fit())
    if (!parts_.subheaps.raise_cap(subheap_, need_.size))
      throw parts_.subheaps.exhausted(subheap_, need_.size, Shortage::room, 0);
}

// Puts a reserved block back in the subheap, where the next `take` finds it before the lock is
// released. Returns the label of the reservation's owner, or 0.
uint32_t BlockSearch::claim_reservation(bool last_resort) {
  const auto [block, owner] =
      parts_.reservations.claim(&subheap_, need_.size, running_operator, last_resort);
  if (block) subheap_.put(*block, lock_);
  return owner;
}

Block* BlockSearch::take_temporary_of(const RequestCapture& capture) {
  Block* const block = parts_.parked.take_temporary(subheap_, need_.size, capture);
  if (!block) return nullptr;
  parts_.report_free(*block);  // a parked block still counts as in use
  ++subheap_.counts.cache_hits;
  return block;
}

// On an idle device the old slabs are back at once, so that the device never holds them beside the
// new one. On a busy device the request goes ahead, since the caps have room.
Block* BlockSearch::take_after_a_trade() {
  need_.may_wait_for_trade = false;
  const Releaser& releaser = *subheap_.budget.releaser;
  for (Wait wait(parts_.sleepers, lock_);
       releaser.under_way() && !releaser.is_held_up() && wait.seconds() < kMoment;)
    wait.sleep();
  parts_.lifecycle.require_open();
  return take();
}

Block& BlockSearch::take_or_wait() {
  Block* block = take_after_late_releases();
  Wait wait(parts_.sleepers, lock_);
  const auto report_the_wait = [&] {
    if (has_waited_)
      parts_.ledger.ended_waiting(subheap_.counts, need_.size, running_operator,
                                  wait.nanoseconds());
  };
  while (!block && !(block = take_from_reservations_or_rivals())) {
    SubheapSet& subheaps = parts_.subheaps;
    const bool pending = subheaps.pending_work_would_serve(subheap_, need_, shortage_);
    const bool is_held_up_by_a_capture =
        pending && shortage_ != Shortage::releasing && !subheaps.hasten(subheap_);
    const double seconds = wait.seconds();
    if (!pending && !need_.may_wait_for_better_fit) {
      if (ask_other_heaps(wait) && (block = take())) break;
      if (!expects_others_memory(seconds) && run_callbacks(wait)) {
        block = take();
        continue;
      }
    }
    if (!pending && subheap_.budget.shared && waits_for_frees() &&
        lone_request_.looks_for_company(wait.nanoseconds(), lock_)) {
      parts_.lifecycle.require_open();
      block = take();
      continue;
    }
    const bool gives_up = should_give_up(pending, seconds) && !expects_others_memory(seconds);
    if ((gives_up || !pending || seconds >= kMoment) &&
        std::exchange(need_.may_wait_for_better_fit, false)) {
      block = take();
      continue;
    }
    const bool has_raised_a_cap = gives_up && policy_ != WaitPolicy::none &&
                                  shortage_ == Shortage::room &&
                                  subheaps.raise_cap(subheap_, need_.size);
    if (!has_raised_a_cap) {
      if (gives_up || (shortage_ == Shortage::source && subheap_.exceeds_source(need_.size))) {
        lone_request_.note_outcome(false);
        report_the_wait();
        throw exhausted(pending, seconds);
      }
      pause(wait, pending, is_held_up_by_a_capture, seconds);
    }
    block = take();
  }
  if (has_waited_) lone_request_.note_outcome(true);
  report_the_wait();
  time_ = parts_.ledger.now();
  return *block;
}

// Waits briefly before the subheap takes more memory, and for longer before the request fails.
Block* BlockSearch::take_after_late_releases() {
  LateReleases& late_releases = parts_.late_releases;
  need_.late_release_wait = LateReleaseWait::none;
  if (shortage_ == Shortage::late_releases) {
    late_releases.note_wait_in_this_tick();
    late_releases.await(subheap_, LateReleases::kBeforeGrowing, lock_);
    parts_.lifecycle.require_open();
    if (Block* block = take()) return block;
  }
  const bool full = shortage_ == Shortage::room || shortage_ == Shortage::source;
  if (!full || parts_.subheaps.pending_work_would_serve(subheap_, need_, shortage_) ||
      !late_releases.await(subheap_, LateReleases::kBeforeFailing, lock_))
    return nullptr;
  parts_.lifecycle.require_open();
  return take();
}

// Does what a subheap cannot do alone: uses a reserved block, or takes room from other subheaps.
Block* BlockSearch::take_from_reservations_or_rivals() {
  if (shortage_ == Shortage::backlog || shortage_ == Shortage::releasing) return nullptr;
  if (need_.origin != BlockNeed::kReservationOrigin && claim_reservation(true))
    if (Block* block = take()) return block;
  return parts_.subheaps.take_from_rivals(subheap_, need_, lock_, shortage_);
}

// If the source is full, asks the other heaps for their idle memory. Returns whether to try again.
bool BlockSearch::ask_other_heaps(Wait& wait) {
  if (parts_.is_hidden || shortage_ != Shortage::source || subheap_.exceeds_source(need_.size))
    return false;
  const IdleMemory others = ask_for_idle_memory(subheap_, wait);
  const bool was_owed_memory = std::exchange(is_owed_memory_, others.is_on_its_way);
  if (!was_owed_memory) owed_since_ = wait.seconds();
  parts_.lifecycle.require_open();
  return others.has_gone_back || was_owed_memory;
}

// They run again for as long as they free something, since each call may evict one entry of a
// cache. Returns whether to try again.
bool BlockSearch::run_callbacks(Wait& wait) {
  const bool source_is_full = shortage_ == Shortage::source;
  if (parts_.is_hidden || policy_ == WaitPolicy::none) return false;
  if (source_is_full && subheap_.exceeds_source(need_.size)) return false;
  if (are_callbacks_spent_) return false;
  are_callbacks_spent_ = !run_pressure_callbacks(parts_, subheap_, source_is_full, wait);
  parts_.lifecycle.require_open();
  return !are_callbacks_spent_;
}

bool BlockSearch::expects_others_memory(double seconds) const {
  const bool polling = policy_ == WaitPolicy::none;
  const double patience = polling ? kMoment : patience_with_other_heaps(parts_.config);
  return is_owed_memory_ && shortage_ == Shortage::source && seconds < owed_since_ + patience;
}

bool BlockSearch::waits_for_frees() const {
  return policy_ == WaitPolicy::by_policy && parts_.config.wait_when_exhausted &&
         !lone_request_.waits_in_vain();
}

// `pending` says that the request will fit once queued work has finished. A request that may wait
// at all waits for that with no time limit.
bool BlockSearch::should_give_up(bool pending, double seconds) {
  const HeapConfig& config = parts_.config;
  // On an idle device a slab's release is over at once, so even a poller gives it a moment.
  const bool has_waited_enough =
      policy_ == WaitPolicy::none
          ? shortage_ != Shortage::releasing || seconds >= kMoment
          : !pending && (!waits_for_frees() || seconds >= config.wait_timeout);
  if (!has_waited_enough || pending) return has_waited_enough;
  const auto graph_may_end = [&] {
    return ParkedBlocks::are_worth_waiting_for(parts_, subheap_, seconds, policy_);
  };
  return !graph_may_end();  // step: late graph
}

void BlockSearch::pause(Wait& wait, bool pending, bool is_held_up_by_a_capture, double seconds) {
  if (!std::exchange(has_waited_, true))
    parts_.ledger.began_waiting(subheap_.counts, need_.size, running_operator);
  const double timeout = parts_.config.wait_timeout;
  if (is_held_up_by_a_capture) {
    wait.pause_for_capture(
        timeout,
        "the only memory left has earlier work that cannot be waited for until a CUDA graph "
        "capture ends. Raise the pool's max size, or allocate before the capture begins");
  } else if (pending && parts_.on_long_wait && !has_logged_ &&
             seconds >= std::max(kMoment, timeout)) {
    has_logged_ = true;
    lock_.unlocked([&, state = exhausted(pending, seconds)] { parts_.on_long_wait(state); });
  } else {
    wait.pause();
  }
  parts_.lifecycle.require_open();
}

Exhausted BlockSearch::exhausted(bool pending, double seconds) {
  return parts_.subheaps.exhausted(subheap_, need_.size, pending ? Shortage::backlog : shortage_,
                                   seconds);
}

}  // namespace holopool
