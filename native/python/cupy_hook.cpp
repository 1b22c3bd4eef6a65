// Blocks for CuPy in an unedited app. As in CuPy's own pool, each stream has memory of its own,
// which it reuses with no event. That reaches another stream only through a cudaFree.
#include <nanobind/stl/unique_ptr.h>
#include <pthread.h>

#include "cuda/calls.h"
#include "engine/pipeline.h"
#include "hooks.h"

namespace holopool::python {
namespace {

struct Lent {
  ~Lent() {
    try {
      heap->free(address, {}, Lease::foreign);
    } catch (const Error&) {  // CUDA is gone, at exit or after a fork
    }
  }
  const std::shared_ptr<Heap> heap;
  const uintptr_t address;
  const int device;
};

std::optional<size_t> reserved_if_short(Heap& heap, const Request& request) {
  const Heap::Locked parts = heap.locked();
  if (parts->pools.for_kind(request.kind, request.arena).has_at_hand(request.size)) return {};
  return parts->pools.totals.reserved.now;
}

// Null if the stream is capturing.
std::unique_ptr<Lent> lend(const Handle& handle, size_t size, uintptr_t stream,
                           nb::handle before_growing) {
  return explained(handle, [&](Heap& heap) -> std::unique_ptr<Lent> {
    void* const queue = reinterpret_cast<void*>(stream);
    const bool is_legacy = !queue || queue == cuda::kLegacyStream;
    if (!is_legacy && cuda::is_capturing(queue)) return nullptr;
    Request request{Kind::device, size, {}};
    request.arena = is_legacy ? 0 : queue == cuda::kPerThreadStream ? pthread_self() : stream;
    if (const std::optional<size_t> reserved = reserved_if_short(heap, request))
      call_python(before_growing, size, *reserved);
    const Allocation allocation = allocate_in_hook(heap, request);
    return std::unique_ptr<Lent>(
        new Lent{handle.owner->heap, allocation.address, allocation.device});
  });
}

}  // namespace

void bind_cupy_hook(nb::module_& module) {
  nb::class_<Lent>(module, "Lent").def_ro("ptr", &Lent::address).def_ro("device", &Lent::device);
  module.def("lend_to_cupy", lend);
  module.def("is_in_a_tick", [] { return ticking != nullptr; });
}

}  // namespace holopool::python
