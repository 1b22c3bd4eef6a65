// The C entry points through which NumPy and PyTorch allocate.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "engine/live_block.h"
#include "interpreter.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

namespace holopool::python {

thread_local bool in_library_hook = false, in_torch_hook = false;

namespace {

void* allocate_foreign(const Handle& handle, Kind kind, size_t size) {
  Request request{kind, std::clamp<size_t>(size, 1, kUnlimited), {}, handle.holder, Lease::foreign};
  request.subdivided = kind == Kind::device;  // PyTorch's segments
  struct InHook {
    ~InHook() { in_library_hook = outer, in_torch_hook = false; }
    const bool outer = std::exchange(in_library_hook, true);
  } in_hook;
  in_torch_hook = request.subdivided;
  return reinterpret_cast<void*>(handle.heap->allocate(request).address);
}

struct NumpyHandler {
  PyDataMem_Handler table;
  Handle handle;
};

// NumPy asks for a few bytes for every scalar. From the pool, each would take a whole block of a
// BlockMemoryPool, or break up a frame that was set aside. So they come from malloc, after a header
// that holds the size and makes the address one that no block can have.
constexpr size_t kTiny = 1024, kHeader = 16;
bool is_tiny(void* memory) { return reinterpret_cast<uintptr_t>(memory) % (2 * kHeader) != 0; }
size_t* header_of(void* memory) { return static_cast<size_t*>(memory) - kHeader / sizeof(size_t); }

void* allocate_tiny(size_t size) {
  void* start = std::aligned_alloc(2 * kHeader, round_up(kHeader + size + 1, 2 * kHeader));
  if (!start) return nullptr;
  *static_cast<size_t*>(start) = size;
  return static_cast<char*>(start) + kHeader;
}

void* numpy_allocate(void* context, size_t size) noexcept {
  if (size < kTiny) return allocate_tiny(size);
  const Handle& handle = *static_cast<Handle*>(context);
  try {
    return allocate_foreign(handle, Kind::system, size);
  } catch (...) {
    log_current_exception(handle.explainer);
    return nullptr;
  }
}

void* numpy_allocate_zeroed(void* context, size_t count, size_t item_size) noexcept {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size)) return nullptr;
  void* memory = numpy_allocate(context, size);
  return memory ? std::memset(memory, 0, size) : nullptr;
}

void numpy_release(void* context, void* memory, size_t) noexcept {
  if (is_tiny(memory)) return std::free(header_of(memory));
  const Handle& handle = *static_cast<Handle*>(context);
  try {
    if (memory) handle.heap->free(reinterpret_cast<uintptr_t>(memory), {}, Lease::foreign);
  } catch (...) {
    log_current_exception(handle.explainer);
  }
}

size_t size_of(const Handle& handle, void* memory) {
  if (is_tiny(memory)) return *header_of(memory);
  const LiveBlock block(*handle.heap, reinterpret_cast<uintptr_t>(memory));
  return block ? block.extent().size : 0;
}

void* numpy_reallocate(void* context, void* old, size_t size) noexcept {
  void* memory = numpy_allocate(context, size);
  if (!memory || !old) return memory;
  std::memcpy(memory, old, std::min(size, size_of(*static_cast<Handle*>(context), old)));
  numpy_release(context, old, 0);
  return memory;
}

// Every array keeps the capsule alive, and so the heap.
nb::capsule numpy_handler(const Handle& handle) {
  auto* handler = new NumpyHandler{
      {"holopool",
       1,
       {nullptr, numpy_allocate, numpy_allocate_zeroed, numpy_reallocate, numpy_release}},
      handle};
  handler->table.allocator.ctx = &handler->handle;
  return nb::capsule(handler, "mem_handler",
                     [](void* self) noexcept { delete static_cast<NumpyHandler*>(self); });
}

nb::object swap_numpy_handler(nb::handle handler) {
  PyObject* previous = PyDataMem_SetHandler(handler.ptr());
  if (!previous) throw nb::python_error();
  return nb::steal(previous);
}

// PyTorch's entry points take no context, so the thread says which allocator is meant.
thread_local const Handle* torch_allocator = nullptr;

}  // namespace

void bind_hooks(nb::module_& module) {
  if (_import_array() < 0) throw nb::python_error();
  module.def("numpy_handler", numpy_handler);
  module.def("swap_numpy_handler", swap_numpy_handler);
  module.def(
      "swap_torch_allocator",
      [](const Handle* handle) { return std::exchange(torch_allocator, handle); }, nb::arg().none(),
      nb::rv_policy::none);
}

// On null, PyTorch frees its own cache and asks again before it raises.
extern "C" NB_EXPORT void* holopool_torch_alloc(ssize_t size, int device, void* /* stream */) {
  if (!torch_allocator) return nullptr;
  try {
    if (device != torch_allocator->heap->device())
      throw Error(Fault::config, "PyTorch asked for memory on device " + std::to_string(device) +
                                     "; give it an allocator with that dev_id");
    return allocate_foreign(*torch_allocator, Kind::device, std::max<ssize_t>(size, 0));
  } catch (...) {
    log_current_exception(torch_allocator->explainer);
    return nullptr;
  }
}

// PyTorch frees whole segments, rarely, and counts on cudaFree's wait for the device.
extern "C" NB_EXPORT void holopool_torch_free(void* memory, ssize_t, int, void* /* stream */) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  try {
    for (const auto& heap : Heap::all())
      if (bool(LiveBlock(*heap, address))) return heap->free(address, {}, Lease::foreign, true);
  } catch (const std::exception& error) {
    fprintf(stderr, "holopool: %s\n", error.what());
  }
}

}  // namespace holopool::python
