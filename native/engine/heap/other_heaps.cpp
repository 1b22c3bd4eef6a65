#include "other_heaps.h"

#include "heap.h"

namespace holopool {
namespace {

bool is_on_the_host(Kind kind) { return kind == Kind::system || kind == Kind::pinned; }

bool draw_on_the_same_memory(const Subheap& one, const Subheap& other) {
  if (other.config.source.addresses_only) return false;
  const bool on_host = is_on_the_host(one.config.kind);
  if (on_host == is_on_the_host(other.config.kind)) return on_host || one.device == other.device;
  return !cuda::lost_to_fork() && cuda::is_integrated(on_host ? other.device : one.device);
}

}  // namespace

bool ask_for_idle_memory(const Subheap& subheap, HeapLock& lock) {
  bool is_more_coming = false;
  lock.unlocked([&] {
    for (const std::shared_ptr<Heap>& heap : Heap::all()) {
      Heap::Locked parts = heap->locked();
      for (Subheap* other : parts->subheaps) {
        const size_t bytes = other->counts.reserved.now + other->budget.releaser->under_way();
        if (other == &subheap || !bytes) continue;
        if (draw_on_the_same_memory(subheap, *other))
          is_more_coming |= parts->lifecycle.give_way(*other, parts.lock);
      }
    }
  });
  return is_more_coming;
}

bool run_pressure_callbacks(HeapParts& parts, const Subheap& subheap, bool source_is_full,
                            HeapLock& lock) {
  // A callback may allocate too, and must not be called again for that.
  static thread_local bool is_in_a_callback = false;
  const bool concerns_others = source_is_full || subheap.budget.is_bound_by_shared_cap();
  if (is_in_a_callback || (!parts.on_last_chance && !concerns_others)) return false;
  std::vector<std::function<void()>> callbacks;
  lock.unlocked([&] {
    for (const std::shared_ptr<Heap>& heap : Heap::all()) {
      const Heap::Locked other = heap->locked();
      const bool may_help =
          &other.parts == &parts ||
          (concerns_others && other->ledger.totals().in_use.now &&
           (source_is_full || other->config.shared.get() == subheap.budget.shared));
      if (may_help && other->on_last_chance) callbacks.push_back(other->on_last_chance);
    }
    is_in_a_callback = true;
    for (const auto& callback : callbacks) callback();
    is_in_a_callback = false;
  });
  return !callbacks.empty();
}

}  // namespace holopool
