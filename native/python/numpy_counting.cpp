#include "numpy_counting.h"

#include <malloc.h>

#include "engine/counting/counted_memory.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::python {
namespace {

// Never released, since arrays may be freed after Python has gone.
struct {
  PyDataMemAllocator next{};
  Heap* heap = nullptr;  // its route keeps it alive
  size_t smallest_in_the_heap = SIZE_MAX;
} counting;

CountedMemory& counted_arrays() { return CountedMemory::of(Counted::numpy); }

// Live arrays can keep a part of the heap's idle memory from going back, so this is not tried
// often.
[[gnu::noinline]] void trim_the_heap() noexcept {
  static std::atomic<int64_t> next_try{0};
  const int64_t time = read_clock(CLOCK_MONOTONIC_COARSE);
  if (time < next_try) return;
  if (!counting.heap->trim(true)) next_try = time + 100 * kMillisecond;
  counted_arrays().heap_changed();
}

template <typename Allocate>
void* count_array(size_t size, Allocate allocate) {
  if (size < kSmallestArray || !ticking) return allocate();
  CountedMemory& counted = counted_arrays();
  // malloc would have made small arrays out of the memory that large ones had left.
  if (size < counting.smallest_in_the_heap && counted.heap_is_in_the_way()) trim_the_heap();
  void* const memory = allocate();
  if (!memory) {
    incidents::request_failed(size, Kind::system);
    return nullptr;
  }
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const bool is_in_the_heap =
      size >= counting.smallest_in_the_heap && counting.heap->size_at(address);
  // And it would have made large ones out of the memory that small ones had left.
  if (is_in_the_heap && counted.heap_changed()) malloc_trim(0);
  counted.allocated({address, size, size, Kind::system, 0, is_in_the_heap});
  return memory;
}

void* counted_malloc(void*, size_t size) noexcept {
  return count_array(size, [&] { return counting.next.malloc(counting.next.ctx, size); });
}

void* counted_calloc(void*, size_t count, size_t item_size) noexcept {
  // If the product overflows, the allocator refuses the request.
  return count_array(count * item_size,
                     [&] { return counting.next.calloc(counting.next.ctx, count, item_size); });
}

// Another thread may get the old address before we have reported its free, hence the serial.
void* counted_realloc(void*, void* old, size_t size) noexcept {
  const auto address = reinterpret_cast<uintptr_t>(old);
  uint32_t serial = 0;
  const bool was_counted =
      counted_arrays().may_have(address) && counted_arrays().at(address, &serial);
  return count_array(size, [&] {
    void* const memory = counting.next.realloc(counting.next.ctx, old, size);
    if (memory && was_counted) counted_arrays().freed(address, serial);
    return memory;
  });
}

void counted_free(void*, void* memory, size_t size) noexcept {
  counted_arrays().freed(reinterpret_cast<uintptr_t>(memory));
  counting.next.free(counting.next.ctx, memory, size);
}

}  // namespace

PyDataMemAllocator& count_arrays(PyDataMemAllocator& default_allocator) {
  const PyDataMemAllocator ours{nullptr, counted_malloc, counted_calloc, counted_realloc,
                                counted_free};
  if (!counting.next.malloc) counting.next = std::exchange(default_allocator, ours);
  return counting.next;
}

void count_arrays_from(std::shared_ptr<Heap> heap, size_t smallest) {
  counting.heap = heap.get();
  counting.smallest_in_the_heap = smallest;
  counted_arrays().set_cache(std::move(heap));
}

}  // namespace holopool::python
