// The allocator that we give CuPy. holopool/_libraries/cupy/routes.py and serving.py decide which
// heap it uses.
//
// A warm request is served here with no Python call. There are two ways to lend a block:
//   - Inside `use_for_cupy()` it is a buffer like any other, ordered by the pool's stream rules.
//   - In place of CuPy's default pool, under a budget or the sanitizer, it follows CuPy's rules.
//     A stream reuses its own freed memory with no event, and that memory reaches another stream
//     only after a wait for the whole device.
#include "arguments.h"
#include "cuda/captures.h"
#include "engine/pipeline/pipeline.h"
#include "hooks.h"

namespace holopool::python {
namespace {

// A block, and the Python object that gives it back when CuPy drops it.
struct LentBlock {
  Allocation allocation;
  nb::object owner;
};

LentBlock lend_by_cupys_rules(const Handle& handle, size_t size, nb::handle current_stream,
                              WaitPolicy wait_policy, bool may_have_a_limit) {
  struct Lent {
    ~Lent() {
      try {
        heap->free(address, {}, Lease::foreign);
      } catch (const Error&) {  // CUDA is gone, at exit or after a fork
      }
    }
    const std::shared_ptr<Heap> heap;
    const uintptr_t address;
  };
  Request request{Kind::device, size, {}};
  request.wait_policy = wait_policy;
  request.fits_exactly = may_have_a_limit;
  void* const stream = read_stream_handle(current_stream);
  request.partition = partition_of(stream);
  if (stream && stream != cuda::kLegacyStream) {
    request.library_stream = stream;
    request.library_stream_captures = cuda::is_capturing(stream);
  }
  const Allocation allocation = allocate_in_hook(*handle.heap, request);
  return {allocation, capsule_of(new Lent{handle.owner->heap, allocation.address})};
}

LentBlock lend_as_a_buffer(const Handle& handle, size_t size, nb::handle current_stream,
                           WaitPolicy wait_policy) {
  struct Exported {
    ~Exported() { heap->drop_export(block); }
    const std::shared_ptr<Heap> heap;
    Block& block;
  };
  Request request{Kind::device,  size,          read_stream(current_stream),
                  handle.holder, Lease::buffer, wait_policy};
  request.is_exported = true;
  const Allocation allocation = handle.heap->allocate(request);
  return {allocation, capsule_of(new Exported{handle.owner->heap, *allocation.block})};
}

struct CupyAllocator {
  nb::object slow_path;  // gets every request that cannot be served at once
  nb::object current_stream, memory_type, pointer_type;
  nb::object heap = nb::none();
  size_t smallest = 0;
  // If `route` is set, `heap` serves only the asyncio tasks in which `variable` has that value.
  nb::object variable = nb::none(), route = nb::none();
  // Set in place of CuPy's default pool: a function that gives that pool's limit. The slow path
  // applies a limit, so we ask for it once in each tick, and again after a change of device.
  nb::object default_pool_limit = nb::none();
  uint64_t tick_with_no_limit = 0;
  int device_with_no_limit = 0;

  nb::object allocate(nb::handle size);
  nb::object take(const Handle& handle, size_t size, WaitPolicy wait_policy);

 private:
  bool replaces_default_pool() const { return !default_pool_limit.is_none(); }
  bool may_serve(const Handle& handle);
};

nb::object CupyAllocator::take(const Handle& handle, size_t size, WaitPolicy wait_policy) {
  const nb::object stream = call_python(current_stream);
  const bool may_have_a_limit = ticking && tick_with_no_limit != ticking->tick_began();
  const auto [allocation, owner] =
      replaces_default_pool()
          ? lend_by_cupys_rules(handle, size, stream, wait_policy, may_have_a_limit)
          : lend_as_a_buffer(handle, size, stream, wait_policy);
  const nb::object memory = call_python(memory_type, nb::int_(allocation.address), nb::int_(size),
                                        owner, nb::int_(allocation.device));
  return call_python(pointer_type, memory, nb::int_(0));
}

bool CupyAllocator::may_serve(const Handle& handle) {
  if (replaces_default_pool()) {
    if (!ticking) return false;
    const int device = cuda::current_device();
    if (tick_with_no_limit == ticking->tick_began() && device_with_no_limit == device) return true;
    if (PyObject_IsTrue(call_python(default_pool_limit).ptr())) return false;
    tick_with_no_limit = ticking->tick_began();
    device_with_no_limit = device;
    return true;
  }
  if (!route.is_none()) {
    PyObject* value = nullptr;
    if (PyContextVar_Get(variable.ptr(), Py_None, &value)) throw nb::python_error();
    if (!nb::steal(value).is(route)) return false;
  }
  return cuda::current_device() == handle.heap->device();
}

nb::object CupyAllocator::allocate(nb::handle size) {
  const int64_t bytes = plain_count(size);
  const nb::object kept = heap;  // a pressure callback may end the route
  try {
    if (!kept.is_none() && bytes > 0 && size_t(bytes) >= smallest) {
      const Handle& handle = *nb::inst_ptr<Handle>(kept);
      if (may_serve(handle)) return take(handle, bytes, WaitPolicy::none);
    }
  } catch (const nb::python_error&) {
    throw;
  } catch (const std::exception&) {  // the slow path tries again, and words the error
  }
  return call_python(slow_path, size);
}

PyObject* allocate_for_cupy(PyObject* self, PyObject* size) {
  try {
    return nb::inst_ptr<CupyAllocator>(self)->allocate(size).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

}  // namespace

void bind_cupy_hook(nb::module_& module) {
  static PyMethodDef method{"allocate", allocate_for_cupy, METH_O, nullptr};
  nb::class_<CupyAllocator> allocator(module, "CupyAllocator");
  allocator
      .def("__init__",
           [](CupyAllocator* self, nb::handle cuda, nb::object slow_path) {
             new (self) CupyAllocator{slow_path, cuda.attr("get_current_stream"),
                                      cuda.attr("UnownedMemory"), cuda.attr("MemoryPointer")};
           })
      .def("take",
           [](CupyAllocator& self, const Handle& handle, nb::handle size, bool may_wait) {
             const WaitPolicy policy = may_wait ? WaitPolicy::by_policy : WaitPolicy::none;
             return explained(handle,
                              [&](Heap&) { return self.take(handle, read_size(size), policy); });
           })
      .def_rw("heap", &CupyAllocator::heap, nb::arg().none())
      .def_rw("variable", &CupyAllocator::variable)
      .def_rw("route", &CupyAllocator::route, nb::arg().none())
      .def_rw("slow_path", &CupyAllocator::slow_path)
      .def_rw("smallest", &CupyAllocator::smallest)
      .def_rw("default_pool_limit", &CupyAllocator::default_pool_limit, nb::arg().none())
      .def_rw("tick_with_no_limit", &CupyAllocator::tick_with_no_limit);
  allocator.attr("allocate") =
      nb::steal(PyDescr_NewMethod((PyTypeObject*)allocator.ptr(), &method));
  module.def("is_in_a_tick", [] { return ticking != nullptr; });
}

}  // namespace holopool::python
