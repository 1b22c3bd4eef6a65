// Blocks for CuPy. In an unedited app, as in CuPy's own pool, each stream has memory of its own,
// which it reuses with no event. That reaches another stream only through a cudaFree.
#include <nanobind/stl/unique_ptr.h>
#include <pthread.h>

#include "arguments.h"
#include "cuda/captures.h"
#include "engine/pipeline/pipeline.h"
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

// For the stream's own memory.
Request request_on(void* stream, size_t size, WaitPolicy wait_policy) {
  Request request{Kind::device, size, {}};
  request.wait_policy = wait_policy;
  if (!stream || stream == cuda::kLegacyStream) return request;
  request.arena = stream == cuda::kPerThreadStream ? pthread_self() : uintptr_t(stream);
  request.library_stream = stream;
  request.library_stream_captures = cuda::is_capturing(stream);
  return request;
}

std::unique_ptr<Lent> lend(const Handle& handle, size_t size, uintptr_t stream) {
  return explained(handle, [&](Heap& heap) {
    const Allocation allocation = allocate_in_hook(
        heap, request_on(reinterpret_cast<void*>(stream), size, WaitPolicy::by_policy));
    return std::unique_ptr<Lent>(
        new Lent{handle.owner->heap, allocation.address, allocation.device});
  });
}

// An allocator for CuPy that serves a warm request with no Python frame. All others go to `slow`.
struct FastAllocator {
  nb::object slow, current_stream, memory_type, pointer_type;
  nb::object heap = nb::none();
  size_t smallest = 0;
  // With these, `heap` serves only the tasks in which the context variable has that value.
  nb::object variable = nb::none(), route = nb::none();
  // For an unedited app: CuPy's own pool's limit, which is asked for once a tick.
  nb::object limit = nb::none();
  uint64_t no_limit_in = 0;

  nb::object allocate(nb::handle size);

 private:
  bool serves_this_task() const;
  nb::object lent_in_a_tick(const Handle& handle, size_t size, Allocation& allocation);
  nb::object exported(const Handle& handle, size_t size, Allocation& allocation);
};

bool FastAllocator::serves_this_task() const {
  if (route.is_none()) return true;
  PyObject* value = nullptr;
  if (PyContextVar_Get(variable.ptr(), Py_None, &value)) throw nb::python_error();
  return nb::steal(value).is(route);
}

nb::object FastAllocator::lent_in_a_tick(const Handle& handle, size_t size,
                                         Allocation& allocation) {
  if (!ticking) return {};
  if (no_limit_in != ticking->tick_began() && PyObject_IsTrue(call_python(limit).ptr())) return {};
  no_limit_in = ticking->tick_began();
  const Request request =
      request_on(read_stream_handle(call_python(current_stream)), size, WaitPolicy::none);
  allocation = allocate_in_hook(*handle.heap, request);
  return capsule_of(new Lent{handle.owner->heap, allocation.address, allocation.device});
}

nb::object FastAllocator::exported(const Handle& handle, size_t size, Allocation& allocation) {
  struct Exported {
    ~Exported() { heap->drop_export(block); }
    const std::shared_ptr<Heap> heap;
    Block& block;
  };
  if (cuda::current_device() != handle.heap->device()) return {};
  Request request{Kind::device,  size,          read_stream(call_python(current_stream)),
                  handle.holder, Lease::buffer, WaitPolicy::none};
  request.is_exported = true;
  allocation = handle.heap->allocate(request);
  return capsule_of(new Exported{handle.owner->heap, *allocation.block});
}

nb::object FastAllocator::allocate(nb::handle size) {
  const int64_t bytes = plain_count(size);
  const nb::object kept = heap;  // a callback may end the route
  nb::object owner;
  Allocation allocation{};
  try {
    if (!kept.is_none() && bytes > 0 && size_t(bytes) >= smallest && serves_this_task()) {
      const Handle& handle = *nb::inst_ptr<Handle>(kept);
      owner = limit.is_none() ? exported(handle, bytes, allocation)
                              : lent_in_a_tick(handle, bytes, allocation);
    }
  } catch (const nb::python_error&) {
    throw;
  } catch (const std::exception&) {  // `slow` tries again, and words it
  }
  if (!owner) return call_python(slow, size);
  const nb::object memory = call_python(memory_type, nb::int_(allocation.address), size, owner,
                                        nb::int_(allocation.device));
  return call_python(pointer_type, memory, nb::int_(0));
}

PyObject* allocate_for_cupy(PyObject* self, PyObject* size) {
  try {
    return nb::inst_ptr<FastAllocator>(self)->allocate(size).release().ptr();
  } catch (nb::python_error& error) {
    return error.restore(), nullptr;
  }
}

}  // namespace

void bind_cupy_hook(nb::module_& module) {
  static PyMethodDef method{"allocate", allocate_for_cupy, METH_O, nullptr};
  nb::class_<FastAllocator> fast(module, "FastAllocator");
  fast.def("__init__",
           [](FastAllocator* self, nb::handle cuda, nb::object slow) {
             new (self) FastAllocator{slow, cuda.attr("get_current_stream"),
                                      cuda.attr("UnownedMemory"), cuda.attr("MemoryPointer")};
           })
      .def_rw("heap", &FastAllocator::heap, nb::arg().none())
      .def_rw("variable", &FastAllocator::variable)
      .def_rw("route", &FastAllocator::route, nb::arg().none())
      .def_rw("slow", &FastAllocator::slow)
      .def_rw("smallest", &FastAllocator::smallest)
      .def_rw("limit", &FastAllocator::limit)
      .def_rw("no_limit_in", &FastAllocator::no_limit_in);
  fast.attr("allocate") = nb::steal(PyDescr_NewMethod((PyTypeObject*)fast.ptr(), &method));
  nb::class_<Lent>(module, "Lent").def_ro("ptr", &Lent::address).def_ro("device", &Lent::device);
  module.def("lend_to_cupy", lend);
  module.def("is_in_a_tick", [] { return ticking != nullptr; });
}

}  // namespace holopool::python
