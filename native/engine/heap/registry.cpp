#include "registry.h"

#include <pthread.h>

#include <array>
#include <set>

#include "engine/erase_where.h"
#include "heap.h"

namespace holopool {
namespace {

// Leaked, since buffers may be freed while static objects are destroyed.
struct RegisteredHeaps {
  std::mutex mutex;
  std::vector<std::weak_ptr<Heap>> active, dormant;
  std::atomic<bool> has_woken{false};
  std::array<std::weak_ptr<Heap>, 1 << 13> by_hash_of_address;
  // During a fork: the heaps, and their locks. Heaps under a shared cap have the same lock.
  std::vector<std::shared_ptr<Heap>> forking;
  std::set<Lock*> locked;
}& registry = *new RegisteredHeaps;

std::weak_ptr<Heap>& hint_for(uintptr_t address) {
  return registry.by_hash_of_address[(address * 0x9E3779B97F4A7C15ull) >> (64 - 13)];
}

}  // namespace

void HeapRegistry::add(const std::shared_ptr<Heap>& heap) {
  [[maybe_unused]] static const int once =
      pthread_atfork(lock_all_before_fork, unlock_all_after_fork, unlock_all_after_fork);
  const std::lock_guard guard(registry.mutex);
  for (auto* list : {&registry.active, &registry.dormant})
    erase_where(*list, [](const auto& weak) { return weak.expired(); });
  registry.active.push_back(heap);
}

std::vector<std::shared_ptr<Heap>> HeapRegistry::active_heaps() {
  // Declared before the guard, so that no heap is destroyed while the mutex is held.
  std::vector<std::shared_ptr<Heap>> heaps;
  const std::lock_guard guard(registry.mutex);
  auto& active = registry.active;
  if (registry.has_woken && registry.has_woken.exchange(false))
    for (auto& weak : std::exchange(registry.dormant, {})) active.push_back(std::move(weak));
  heaps.reserve(active.size());
  for (size_t at = 0; at < active.size();) {
    std::shared_ptr<Heap> heap = active[at].lock();
    const bool stays = heap && !heap->parts_.lifecycle.is_dormant();
    if (heap && !stays) registry.dormant.push_back(heap);
    if (heap) heaps.push_back(std::move(heap));
    if (stays) {
      ++at;
    } else {
      std::swap(active[at], active.back());
      active.pop_back();
    }
  }
  return heaps;
}

void HeapRegistry::note_that_a_heap_woke() { registry.has_woken = true; }

std::shared_ptr<Heap> HeapRegistry::likely_heap_at(uintptr_t address) {
  const std::lock_guard guard(registry.mutex);
  return hint_for(address).lock();
}

void HeapRegistry::note_heap_at(uintptr_t address, const std::shared_ptr<Heap>& heap) {
  const std::lock_guard guard(registry.mutex);
  hint_for(address) = heap;
}

// The child of a fork must not inherit a lock that another thread holds.
void HeapRegistry::lock_all_before_fork() {
  registry.mutex.lock();
  for (auto* list : {&registry.active, &registry.dormant})
    for (auto& weak : *list)
      if (auto heap = weak.lock()) registry.forking.push_back(std::move(heap));
  for (auto& heap : registry.forking)
    if (registry.locked.insert(&heap->mutex_).second) heap->mutex_.lock();
}

void HeapRegistry::unlock_all_after_fork() {
  const auto heaps = std::move(registry.forking);
  for (Lock* each : std::exchange(registry.locked, {})) each->unlock();
  registry.mutex.unlock();
}

}  // namespace holopool
