// The C entry points that PyTorch's pluggable allocator loads by name. PyTorch takes whole segments
// through them, and divides those itself.
#include "engine/heap/live_block.h"
#include "hooks.h"

namespace holopool::python {
namespace {

// PyTorch's entry points take no context, so the thread says which allocator is meant.
thread_local const Handle* torch_allocator = nullptr;

}  // namespace

void bind_torch_hook(nb::module_& module) {
  module.def(
      "set_torch_allocator",
      [](const Handle* handle) {
        drop_references();
        torch_allocator = handle;
      },
      nb::arg().none());
}

// If this returns null, PyTorch frees its own cache and asks again before it raises.
extern "C" NB_EXPORT void* holopool_torch_alloc(ssize_t size, int device, void* /* stream */) {
  if (!torch_allocator) return nullptr;
  try {
    if (device != torch_allocator->heap->device())
      throw Error(Fault::config, "PyTorch asked for memory on device " + std::to_string(device) +
                                     "; give it an allocator with that dev_id");
    Request request{Kind::device, size_t(std::max<ssize_t>(size, 0)), {}, torch_allocator->holder};
    request.subdivided = true;  // PyTorch divides the segment into blocks of its own
    return reinterpret_cast<void*>(allocate_in_hook(*torch_allocator->heap, request).address);
  } catch (...) {
    log_current_exception_later(torch_allocator->explainer.ptr());
    return nullptr;
  }
}

// PyTorch frees whole segments, rarely, and counts on cudaFree's wait for the device.
extern "C" NB_EXPORT void holopool_torch_free(void* memory, ssize_t, int, void* /* stream */) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  try {
    if (const auto heap = with_block(address, [](LiveBlock&) {}))
      heap->free(address, {}, Lease::foreign, true);
  } catch (const std::exception& error) {
    fprintf(stderr, "holopool: %s\n", error.what());
  }
}

}  // namespace holopool::python
