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

IdleMemory ask_for_idle_memory(const Subheap& subheap, Wait& wait) {
  IdleMemory found;
  wait.unlocked([&] {
    for (const std::shared_ptr<Heap>& heap : Heap::all()) {
      Heap::Locked parts = heap->locked();
      for (Subheap* other : parts->subheaps) {
        const size_t bytes = other->counts.reserved.now + other->budget.releaser->under_way();
        if (other == &subheap || !bytes || !draw_on_the_same_memory(subheap, *other)) continue;
        found.is_on_its_way |= parts->lifecycle.give_way(*other, parts.lock);
        found.has_gone_back |= other->counts.reserved.now < bytes;
      }
    }
  });
  return found;
}

bool run_pressure_callbacks(HeapParts& parts, const Subheap& subheap, bool source_is_full,
                            Wait& wait) {
  // A callback may allocate too, and must not be called again for that.
  static thread_local bool is_in_a_callback = false;
  const bool concerns_others = source_is_full || subheap.budget.is_bound_by_shared_cap();
  if (is_in_a_callback || (!parts.on_last_chance && !concerns_others)) return false;
  bool has_freed = false;
  wait.unlocked([&] {
    for (const std::shared_ptr<Heap>& heap : Heap::all()) {
      const auto in_use = [&] { return heap->locked()->ledger.totals().in_use.now; };
      std::function<void()> callback;
      if (const Heap::Locked other = heap->locked();
          &other.parts == &parts ||
          (concerns_others &&
           (source_is_full || other->config.shared.get() == subheap.budget.shared)))
        callback = other->on_last_chance;
      const size_t before = callback ? in_use() : 0;
      if (!before) continue;
      is_in_a_callback = true;
      callback();
      is_in_a_callback = false;
      has_freed |= in_use() < before;
    }
  });
  return has_freed;
}

}  // namespace holopool
