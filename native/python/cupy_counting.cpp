// Counts CuPy's device memory, while CuPy's own pool stays in charge of it.
//
// A MemoryHook would miss frees on other threads, and would double the cost of a request. So a thin
// wrapper around the allocator sees each array that a tick makes, and we replace the C slots by
// which CuPy's memory objects are made and destroyed. `PooledMemory` is one array's part of a pool,
// and `Memory` is one cudaMalloc. holopool/_libraries/cupy/counting.py installs all this.
#include "arguments.h"
#include "engine/counting/graph_temporaries.h"
#include "engine/pipeline/pipeline.h"
#include "holoscan/tables.h"
#include "hooks.h"

namespace holopool::python {
namespace {

// Reads an attribute with no look-up, and with no reference taken to an object that is dying.
class Field {
 public:
  void find(nb::handle type, const char* name) {
    const nb::object descriptor = type.attr(name);
    if (!Py_IS_TYPE(descriptor.ptr(), &PyGetSetDescr_Type))
      throw Error(Fault::config, std::string("its memory has no field ") + name);
    definition_ = reinterpret_cast<PyGetSetDescrObject*>(descriptor.ptr())->d_getset;
  }
  nb::object of(nb::handle object) const {
    return nb::steal(definition_->get(object.ptr(), definition_->closure));
  }
  int64_t number_of(nb::handle object) const {
    const nb::object number = of(object);
    return number ? PyLong_AsLongLong(number.ptr()) : 0;
  }

 private:
  const PyGetSetDef* definition_ = nullptr;
};

// Never released, and guarded by the GIL.
struct CupyParts {
  PyTypeObject *pointer_type = nullptr, *pooled_type = nullptr, *memory_type = nullptr;
  Field memory_of_pointer, address, size, device;
  nb::handle current_stream;
  initproc make_memory = nullptr;
  destructor destroy_memory = nullptr, destroy_pooled = nullptr;
  std::map<int, size_t> cached;  // by device, in all that CuPy has taken from CUDA
  // For the trace.
  GraphTemporaries graph_temporaries;
  std::map<std::pair<int, uint64_t>, uint32_t> partitions;
}& cupy = *new CupyParts;

thread_local bool is_in_a_counting_allocator = false;

CountedMemory& counted_on_devices() { return CountedMemory::of(Counted::cupy); }

void change_cache(int device, int64_t bytes) {
  bytes = std::max(bytes, -int64_t(cupy.cached[device]));
  cupy.cached[device] += bytes;
  if (bytes) counted_on_devices().cache_changed(Kind::device, device, bytes);
}

void note_array_freed(uintptr_t address) {
  if (!counted_on_devices().may_have(address)) return;
  if (counted_on_devices().is_tracing()) cupy.graph_temporaries.freeing(address);
  counted_on_devices().freed(address);
}

int make_memory(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const footprint::DeviceCall call;
  const int status = cupy.make_memory(self, arguments, keywords);
  if (status) return status;
  const int device = cupy.device.number_of(self);
  const size_t size = cupy.size.number_of(self);
  change_cache(device, size);
  // The app has made this memory itself, or through an allocator that we do not wrap.
  if (ticking && size && !is_in_a_counting_allocator)
    counted_on_devices().allocated(
        {uintptr_t(cupy.address.number_of(self)), size, size, Kind::device, device, true});
  return status;
}

void destroy_memory(PyObject* self) {
  const footprint::DeviceCall call;
  if (const uintptr_t address = cupy.address.number_of(self)) {
    note_array_freed(address);  // it is an array's own, if the app has turned the pool off
    change_cache(cupy.device.number_of(self), -cupy.size.number_of(self));
  }
  cupy.destroy_memory(self);
}

void destroy_pooled(PyObject* self) {
  note_array_freed(cupy.address.number_of(self));
  cupy.destroy_pooled(self);
}

// CuPy gives each stream memory of its own, and so do we under a budget. `tune` replays that.
void describe_for_the_trace(CountedAllocation& allocation) {
  void* const stream = read_stream_handle(call_python(cupy.current_stream));
  const std::pair partition(allocation.device, partition_of(stream));
  allocation.partition = cupy.partitions.emplace(partition, cupy.partitions.size()).first->second;
  cupy.graph_temporaries.allocating(allocation, stream);
}

// Stands in for an allocator, and compares equal to it.
struct CountingAllocator {
  nb::object allocate(nb::handle size);
  bool is_of_device_memory(nb::handle memory);

  nb::object allocator;
  std::optional<bool> pool_has_device_memory{};
};

// A pool may be over managed memory, or over an allocator that is counted elsewhere.
bool CountingAllocator::is_of_device_memory(nb::handle memory) {
  if (Py_IS_TYPE(memory.ptr(), cupy.memory_type)) return true;
  if (!Py_IS_TYPE(memory.ptr(), cupy.pooled_type)) return false;
  const nb::str plain("Memory");
  pool_has_device_memory = nb::getattr(memory, "identity", plain).equal(plain);
  return *pool_has_device_memory;
}

nb::object CountingAllocator::allocate(nb::handle size) {
  const int64_t requested = ticking ? plain_count(size) : 0;
  if (requested <= 0 || pool_has_device_memory == false) return call_python(allocator, size);
  CountedMemory& counted = counted_on_devices();
  struct Inside {
    ~Inside() { is_in_a_counting_allocator = outer; }
    const bool outer = std::exchange(is_in_a_counting_allocator, true);
  } const inside;
  nb::object pointer = call_python(allocator, size);
  if (!Py_IS_TYPE(pointer.ptr(), cupy.pointer_type)) return pointer;
  const nb::object memory = cupy.memory_of_pointer.of(pointer);
  if (!pool_has_device_memory && !is_of_device_memory(memory)) return pointer;

  CountedAllocation allocation{uintptr_t(cupy.address.number_of(memory)),
                               size_t(cupy.size.number_of(memory)),
                               size_t(requested),
                               Kind::device,
                               int(cupy.device.number_of(memory)),
                               true};
  if (counted.is_tracing()) describe_for_the_trace(allocation);
  counted.allocated(allocation);
  return pointer;
}

PyObject* call_counting_allocator(PyObject* self, PyObject* arguments, PyObject* keywords) {
  CountingAllocator& counting = *nb::inst_ptr<CountingAllocator>(self);
  if (keywords || PyTuple_GET_SIZE(arguments) != 1)
    return PyObject_Call(counting.allocator.ptr(), arguments, keywords);
  try {
    return counting.allocate(PyTuple_GET_ITEM(arguments, 0)).release().ptr();
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_MemoryError))
      incidents::request_failed(std::max<int64_t>(0, plain_count(PyTuple_GET_ITEM(arguments, 0))),
                                Kind::device);
    error.restore();
    return nullptr;
  }
}

// An app's own pool is reachable only through this object, and may be in a cycle with it.
int traverse_counting_allocator(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  Py_VISIT(nb::inst_ptr<CountingAllocator>(self)->allocator.ptr());
  return 0;
}

void watch_cupy_memory(nb::handle cuda) {
  const auto type = [&](const char* name) {
    return reinterpret_cast<PyTypeObject*>(
        nb::object(cuda.attr("memory").attr(name)).release().ptr());
  };
  cupy.memory_of_pointer.find(cuda.attr("MemoryPointer"), "mem");
  cupy.address.find(cuda.attr("BaseMemory"), "ptr");
  cupy.size.find(cuda.attr("BaseMemory"), "size");
  cupy.device.find(cuda.attr("BaseMemory"), "device_id");
  cupy.current_stream = nb::object(cuda.attr("get_current_stream")).release();
  cupy.pointer_type = type("MemoryPointer");
  cupy.pooled_type = type("PooledMemory");
  cupy.memory_type = type("Memory");
  const auto replace = [](auto& slot, auto& original, auto* ours, const char* name) {
    original = slot;
    gxf::replace_slot(reinterpret_cast<void**>(&slot), gxf::erased(ours), name);
  };
  replace(cupy.pooled_type->tp_dealloc, cupy.destroy_pooled, destroy_pooled,
          "PooledMemory::tp_dealloc");
  replace(cupy.memory_type->tp_dealloc, cupy.destroy_memory, destroy_memory, "Memory::tp_dealloc");
  replace(cupy.memory_type->tp_init, cupy.make_memory, make_memory, "Memory::tp_init");
}

}  // namespace

void bind_cupy_counting(nb::module_& module) {
  module.def("settle_graph_temporaries", [] { cupy.graph_temporaries.settle(); });
  static const PyType_Slot slots[] = {{Py_tp_call, gxf::erased(call_counting_allocator)},
                                      {Py_tp_traverse, gxf::erased(traverse_counting_allocator)},
                                      {0, nullptr}};
  nb::class_<CountingAllocator>(module, "CountingAllocator", nb::type_slots(slots))
      .def(nb::init<nb::object>())
      .def_ro("__wrapped__", &CountingAllocator::allocator)
      .def("__getattr__", [](const CountingAllocator& self,
                             nb::str name) { return nb::getattr(self.allocator, name); })
      .def(
          "__eq__",
          [](const CountingAllocator& self, nb::handle other) {
            const bool is_ours = nb::isinstance<CountingAllocator>(other);
            return self.allocator.equal(is_ours ? nb::inst_ptr<CountingAllocator>(other)->allocator
                                                : other);
          },
          nb::arg().none())
      .def("__hash__", [](const CountingAllocator& self) { return nb::hash(self.allocator); })
      .def("__repr__", [](const CountingAllocator& self) { return nb::repr(self.allocator); });
  module.def("watch_cupy_memory", watch_cupy_memory);
  // For what a pool took before we could see it.
  module.def("note_cupy_has_cached", [](int device, size_t at_least) {
    const size_t unseen = at_least - std::min(at_least, cupy.cached[device]);
    footprint::take_from_the_rest(device, unseen);
    change_cache(device, unseen);
  });
}

}  // namespace holopool::python
