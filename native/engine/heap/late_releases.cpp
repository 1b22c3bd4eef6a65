#include "late_releases.h"

#include "engine/pipeline/pipeline.h"

namespace holopool {

LateReleaseWait LateReleases::wait_for_a_request(const Subheap& subheap) const {
  if (!subheap.may_release_late || !late_releases_under_way) return LateReleaseWait::none;
  const bool is_first_in_its_tick = ticking && ticking->tick_began() != last_tick_that_waited_;
  return is_first_in_its_tick ? LateReleaseWait::before_carving : LateReleaseWait::before_growing;
}

LateReleaseWait LateReleases::wait_for_a_reservation(const Subheap& subheap) {
  return subheap.may_release_late && late_releases_under_way ? LateReleaseWait::before_carving
                                                             : LateReleaseWait::none;
}

void LateReleases::note_wait_in_this_tick() {
  if (ticking) last_tick_that_waited_ = ticking->tick_began();
}

bool LateReleases::await(const Subheap& subheap, int64_t timeout, HeapLock& lock) {
  const bool competes = subheap.budget.is_bound_by_total_cap();
  const auto may_help = [&](const Subheap* each) {
    return each->may_release_late && (each == &subheap || competes);
  };
  const std::vector<Subheap*>& rivals = subheaps_.rivals_of(subheap);
  if (!late_releases_under_way || std::none_of(rivals.begin(), rivals.end(), may_help))
    return false;
  lock.unlocked([&] { interpreter.finish_late_releases(timeout); });
  return true;
}

}  // namespace holopool
