// The framework frees some blocks on a thread of its own, some time after their last use. A heap
// waits for those before it grows, fails, or says that it has no room.
#include "heap.h"
#include "pipeline.h"

namespace holopool {
namespace {

constexpr int64_t kBeforeGrowing = 50 * kMillisecond, kBeforeFailing = kSecond;

}  // namespace

// Nothing is dropped but in a tick, as a rule, so a poller need not wait twice between two.
bool Heap::await_late_releases(const Pool& pool, int64_t timeout, bool polling, HeapLock& lock) {
  const bool shares_cap = pool.budget.total_room() < pool.budget.own_room();
  const auto may_help = [&](const Pool* each) {
    return each->may_release_late && (each == &pool || shares_cap);
  };
  const std::vector<Pool*>& rivals = parts_.pools.rivals_of(pool);
  if (!pipelines_releasing_late || std::none_of(rivals.begin(), rivals.end(), may_help))
    return false;
  if (const uint64_t now = tick_clock;
      polling && !ticking && std::exchange(released_at_, now) == now)
    return false;
  lock.unlocked([&] { interpreter.finish_late_releases(timeout); });
  return true;
}

Block* Heap::take_late_release(Pool& pool, Need& need, WaitPolicy policy, HeapLock& lock,
                               Shortage& shortage) {
  const bool polling = policy == WaitPolicy::none;
  need.hesitates = Need::Hesitates::never;
  if (shortage == Shortage::hesitant) {
    if (ticking) hesitated_in_ = ticking->tick_began();
    await_late_releases(pool, kBeforeGrowing, polling, lock);
    require_open();
    if (Block* block = pool.take(need, lock, shortage)) return block;
  }
  const bool full = shortage == Shortage::room || shortage == Shortage::source;
  if (!full || parts_.pools.pending_work_would_serve(pool, need, shortage)) return nullptr;
  if (!await_late_releases(pool, kBeforeFailing, polling, lock)) return nullptr;
  require_open();
  return pool.take(need, lock, shortage);
}

template <typename Question>
bool Heap::once_released(std::optional<Kind> kind, Question question) {
  HeapLock lock(mutex_);
  Pool& pool = parts_.pools.for_kind(kind);
  bool yes =
      question(pool) || (await_late_releases(pool, kBeforeGrowing, true, lock) && question(pool));
  for (Wait wait(parts_.sleepers, lock);
       !yes && awaits_a_graph(pool, wait.seconds(), WaitPolicy::none); yes = question(pool))
    wait.sleep();
  return yes && !closed();
}

bool Heap::is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks) {
  return once_released(
      kind, [&](Pool& pool) { return parts_.pools.is_available(pool, size, in_several_blocks); });
}

bool Heap::has_room_for(Kind kind, const std::vector<size_t>& sizes) {
  return once_released(kind, [&](Pool& pool) { return pool.has_room_for(sizes); });
}

bool Heap::has_shared_room_for(const std::vector<size_t>& sizes) {
  HeapLock lock(mutex_);
  if (shared_->has_room_for(sizes)) return true;
  const auto late = std::find_if(shared_->pools.begin(), shared_->pools.end(),
                                 [](const Pool* pool) { return pool->may_release_late; });
  return late != shared_->pools.end() && await_late_releases(**late, kBeforeGrowing, true, lock) &&
         shared_->has_room_for(sizes);
}

}  // namespace holopool
