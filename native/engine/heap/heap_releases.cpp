// The framework frees some blocks on a thread of its own, some time after their last use. A heap
// waits for those before it grows, fails, or says that it has no room.
#include "engine/pipeline/pipeline.h"
#include "heap.h"

namespace holopool {
namespace {

constexpr int64_t kBeforeGrowing = 50 * kMillisecond, kBeforeFailing = kSecond;

}  // namespace

// Nothing is dropped but in a tick, as a rule, so a poller need not wait twice between two.
bool Heap::await_late_releases(const Subheap& subheap, int64_t timeout, bool polling,
                               HeapLock& lock) {
  const bool shares_cap = subheap.budget.total_room() < subheap.budget.own_room();
  const auto may_help = [&](const Subheap* each) {
    return each->may_release_late && (each == &subheap || shares_cap);
  };
  const std::vector<Subheap*>& rivals = parts_.subheaps.rivals_of(subheap);
  if (!pipelines_releasing_late || std::none_of(rivals.begin(), rivals.end(), may_help))
    return false;
  if (const uint64_t now = tick_clock;
      polling && !ticking && std::exchange(released_at_, now) == now)
    return false;
  lock.unlocked([&] { interpreter.finish_late_releases(timeout); });
  return true;
}

Block* Heap::take_late_release(Subheap& subheap, Need& need, WaitPolicy policy, HeapLock& lock,
                               Shortage& shortage) {
  const bool polling = policy == WaitPolicy::none;
  need.hesitates = Need::Hesitates::never;
  if (shortage == Shortage::hesitant) {
    if (ticking) last_tick_that_awaited_frees_ = ticking->tick_began();
    await_late_releases(subheap, kBeforeGrowing, polling, lock);
    require_open();
    if (Block* block = subheap.take(need, lock, shortage)) return block;
  }
  const bool full = shortage == Shortage::room || shortage == Shortage::source;
  if (!full || parts_.subheaps.pending_work_would_serve(subheap, need, shortage)) return nullptr;
  if (!await_late_releases(subheap, kBeforeFailing, polling, lock)) return nullptr;
  require_open();
  return subheap.take(need, lock, shortage);
}

template <typename Question>
bool Heap::once_released(std::optional<Kind> kind, Question question) {
  HeapLock lock(mutex_);
  Subheap& subheap = parts_.subheaps.for_kind(kind);
  bool yes = question(subheap) ||
             (await_late_releases(subheap, kBeforeGrowing, true, lock) && question(subheap));
  for (Wait wait(parts_.sleepers, lock);
       !yes && awaits_a_graph(subheap, wait.seconds(), WaitPolicy::none); yes = question(subheap))
    wait.sleep();
  return yes && !closed();
}

bool Heap::is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks) {
  return once_released(kind, [&](Subheap& subheap) {
    return parts_.subheaps.is_available(subheap, size, in_several_blocks);
  });
}

bool Heap::has_room_for(Kind kind, const std::vector<size_t>& sizes) {
  return once_released(kind, [&](Subheap& subheap) { return subheap.has_room_for(sizes); });
}

bool Heap::has_shared_room_for(const std::vector<size_t>& sizes) {
  HeapLock lock(mutex_);
  if (shared_->has_room_for(sizes)) return true;
  const auto late = std::find_if(shared_->subheaps.begin(), shared_->subheaps.end(),
                                 [](const Subheap* subheap) { return subheap->may_release_late; });
  return late != shared_->subheaps.end() &&
         await_late_releases(**late, kBeforeGrowing, true, lock) && shared_->has_room_for(sizes);
}

}  // namespace holopool
