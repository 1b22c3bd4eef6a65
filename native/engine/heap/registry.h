// The process's list of heaps, for callers that have only an address or a stream, and for `fork`.
//
// Holoscan never frees an ended run's allocators, so an app that runs many times gathers heaps with
// no memory. Those are dormant: they move to a second list, which look-ups do not visit.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace holopool {

class Heap;

// Any thread may call it.
class HeapRegistry {
 public:
  static void add(const std::shared_ptr<Heap>& heap);
  static std::vector<std::shared_ptr<Heap>> active_heaps();
  static void note_that_a_heap_woke();
  // A pipeline's addresses come round again, so a look-up by address first asks the heap that last
  // had it. That heap may be null, or wrong.
  static std::shared_ptr<Heap> likely_heap_at(uintptr_t address);
  static void note_heap_at(uintptr_t address, const std::shared_ptr<Heap>& heap);

 private:
  static void lock_all_before_fork();
  static void unlock_all_after_fork();
};

}  // namespace holopool
