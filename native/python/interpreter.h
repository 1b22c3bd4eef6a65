// What the bindings share: handles on a heap, references dropped without the GIL, and errors.
#pragma once

#include <atomic>

#include "calling.h"
#include "engine/heap/heap.h"

namespace holopool::python {

// What the Python package lends to this module, at import. Never released.
struct Package {
  nb::handle buffer_type, faults, to_size, to_shape, to_dtype, to_kind, to_stream, to_address,
      to_alignment;
};
extern Package package;

// Abandons the heap when the last handle or Buffer on it goes.
struct Owner {
  explicit Owner(const HeapConfig& config) : heap(Heap::create(config)) {}
  // An observer reads the heap's figures, and does not keep its memory from going back.
  explicit Owner(std::shared_ptr<Heap> heap) : heap(std::move(heap)), looks_on(true) {}
  ~Owner() {
    if (!looks_on) heap->abandon();
  }
  const std::shared_ptr<Heap> heap;
  const bool looks_on = false;
};

// An allocator's or a share's reference to a heap. Its requests count under `holder`.
struct Handle {
  std::shared_ptr<Owner> owner;
  Heap* heap;
  uint32_t holder;
  nb::object explainer;  // words the errors; it must not refer back to the allocator
};

extern std::atomic<bool> references_to_drop;
void drop_references_now();
// Call with the GIL, and outside the heap's lock.
inline void drop_references() {
  if (references_to_drop.load(std::memory_order_relaxed)) drop_references_now();
}

// Runs `call` with the GIL: on the main thread as soon as that runs Python code, or at the next
// `drop_references`. Needs no GIL.
void run_later(std::function<void()> call);

// A reference that any thread may drop, with or without the GIL.
inline std::shared_ptr<PyObject> shared_with_engine(nb::object object) {
  return {object.release().ptr(), [](PyObject* each) { interpreter.drop(each); }};
}

// A Python object that owns `held`, and deletes it.
template <typename Held>
nb::object capsule_of(Held* held) {
  return nb::steal(PyCapsule_New(held, nullptr, [](PyObject* self) {
    delete static_cast<Held*>(PyCapsule_GetPointer(self, nullptr));
    drop_references();
  }));
}

// Set while a library is asking; see hooks.h.
extern thread_local bool in_library_hook;
// PyTorch asks with its allocator's lock held, and a thread with the GIL may be waiting for that.
extern thread_local bool in_torch_hook;

// The threads that have a Python thread state, and free none of the app's memory: our own, and
// those that wait for a graph.
inline std::atomic<int> idle_python_threads{0};

// Whether Python runs inside a C++ app, whose main thread is then Python's in name alone.
inline bool is_embedded = false;

// Set by our exit handler. Soon after that, taking the GIL would end the thread.
extern std::atomic<bool> exiting;
inline bool may_call_python() { return !exiting.load(std::memory_order_relaxed); }

nb::dict describe(const Snapshot& snapshot);
nb::dict describe(const Exhausted& error);

inline void set_error(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}
// Raises the Python exception for the C++ exception being handled.
[[noreturn]] void raise_current_exception(nb::handle explainer);
// Set when a thread other than the main one has turned Ctrl-C into an exception.
extern std::atomic<bool> waiter_raised_interrupt;
// Passes the exception being handled to a method of the explainer, for callers such as C libraries
// that cannot take one. Needs no GIL.
void log_current_exception(nb::handle explainer, const char* method = "log_failure") noexcept;

template <typename Call>
auto explained(const Handle& handle, Call call) {
  try {
    return call(*handle.heap);
  } catch (...) {
    raise_current_exception(handle.explainer);
  }
}

// A NumPy view of the object, or null if it has no __array_interface__.
nb::object array_by_its_interface(nb::handle object);

void bind_interpreter(nb::module_& module);
void bind_enums(nb::module_& module);
void bind_live_blocks(nb::module_& module);
void bind_heap(nb::module_& module);
void bind_buffer(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_numpy_hook(nb::module_& module);
void bind_cupy_hook(nb::module_& module);
void bind_torch_hook(nb::module_& module);
void bind_own_allocators(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_sanitizer(nb::module_& module);
void bind_cpp_messages(nb::module_& module);
void bind_incidents(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_holds(nb::module_& module);
void bind_receive(nb::module_& module);
void bind_tensor_releases(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_counting(nb::module_& module);
void bind_cupy_counting(nb::module_& module);
void bind_cuda_imports(nb::module_& module);
void bind_cpp_streams(nb::module_& module);
void bind_watch(nb::module_& module);
void bind_activation(nb::module_& module);
void bind_added_condition(nb::module_& module);
void bind_inspection(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_channel(nb::module_& module);
void bind_gxf(nb::module_& module);

}  // namespace holopool::python
