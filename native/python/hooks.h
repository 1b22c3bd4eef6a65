// What the entry points of other libraries share. A library may hold a lock while it asks, so no
// Python code runs in one: callbacks and logging wait until it has returned.
#pragma once

#include <pthread.h>

#include <algorithm>

#include "interpreter.h"

namespace holopool::python {

inline Allocation allocate_in_hook(Heap& heap, Request request) {
  struct InHook {
    ~InHook() {
      in_library_hook = outer;
      in_torch_hook = false;
    }
    const bool outer = std::exchange(in_library_hook, true);
  } in_hook;
  in_torch_hook = request.subdivided;
  request.size = std::clamp<size_t>(request.size, 1, kUnlimited);
  request.lease = Lease::foreign;
  return heap.allocate(request);
}

// CuPy's requests share memory only if this number is the same, as in its own pool.
inline uint64_t partition_of(void* stream) {
  if (stream == cuda::kPerThreadStream) return pthread_self();
  return uintptr_t(stream ? stream : cuda::kLegacyStream);
}

// Whether the exception being handled says that the budget is full. Such a request must fail. After
// any other failure, the library's own allocator gets the request.
inline bool is_over_the_shared_cap() {
  try {
    throw;
  } catch (const Exhausted& error) {
    return error.shared.has_value();
  } catch (...) {
    return false;
  }
}

// Logs the exception being handled once the library has returned. `explainer` must live until then.
template <typename Pointer>
void log_current_exception_later(Pointer explainer) {
  run_later([explainer, exception = std::current_exception()] {
    try {
      std::rethrow_exception(exception);
    } catch (...) {
      log_current_exception(&*explainer);
    }
  });
}

}  // namespace holopool::python
