// Binds counted memory, the estimates and the footprint for Python.
#include <nanobind/stl/vector.h>

#include "engine/counting/counted_memory.h"
#include "engine/counting/estimates.h"
#include "engine/pipeline/pipeline.h"
#include "interpreter.h"

namespace holopool::python {
namespace {

// It names its CountedMemory, and holds no pointer, since a forked child has a new one.
struct CountedHandle {
  CountedMemory* operator->() const { return &CountedMemory::of(whose); }
  Counted whose;
};

// Each of the next two returns an object that reports the opposite when it is dropped.
nb::object count_pinned(CountedHandle self, uintptr_t address, size_t size) {
  struct Live {
    ~Live() { counted->freed(address, serial); }
    const CountedHandle counted;
    const uintptr_t address;
    const uint32_t serial;
  };
  const uint32_t serial = self->allocated({address, size, size, Kind::pinned, 0, true});
  return capsule_of(new Live{self, address, serial});
}

nb::object count_pinned_cache(CountedHandle self, int64_t size) {
  struct Cached {
    ~Cached() { counted->cache_changed(Kind::pinned, 0, -size); }
    const CountedHandle counted;
    const int64_t size;
  };
  self->cache_changed(Kind::pinned, 0, size);
  return capsule_of(new Cached{self, size});
}

nb::handle read_unreported_caches;  // never released

size_t ask_for_unreported_caches(int device) {
  if (!may_call_python()) return 0;
  const WithGil gil;
  try {
    return nb::cast<size_t>(call_python(read_unreported_caches, device));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("holopool's measurement of a device");
    return 0;
  }
}

nb::dict footprint_peaks() {
  nb::dict peaks;
  for (const auto& [place, parts] : footprint::peaks())
    peaks[nb::int_(place)] = nb::make_tuple(parts.pools, parts.libraries, parts.direct, parts.rest);
  return peaks;
}

}  // namespace

void bind_counting(nb::module_& module) {
  nb::enum_<Counted>(module, "Counted")
      .value("numpy", Counted::numpy)
      .value("cupy", Counted::cupy)
      .value("cupy_pinned", Counted::cupy_pinned)
      .value("cuda", Counted::cuda)
      .value("cuda_estimate", Counted::cuda_estimate);
  nb::class_<CountedHandle>(module, "CountedMemory")
      .def(nb::init<Counted>())
      .def("count_pinned", count_pinned)
      .def("count_pinned_cache", count_pinned_cache)
      .def("trace_as", [](CountedHandle self, uint16_t number) { self->trace_as(number); })
      .def(
          "snapshot", [](CountedHandle self, bool) { return describe(self->snapshot()); },
          nb::arg() = true);
  module.attr("HOST") = footprint::kHost;
  module.def("devices_with_a_context", cuda::devices_with_a_context);
  module.def("footprint_peaks", footprint_peaks);
  module.def("reported_on_the_host",
             [] { return footprint::reported_for(footprint::kHost).bytes; });
  module.def("begin_estimates", [] { estimates::are_on = true; });
  module.def("forget_estimates", estimates::forget);
  module.def("measure_devices", estimates::measure_devices);
  module.def("set_unreported_caches", [](nb::object read) {
    read_unreported_caches = read.release();
    estimates::unreported_caches = ask_for_unreported_caches;
  });
  // Python refuses to set an attribute of a class that is written in C or Cython.
  module.def("set_in_builtin_class", [](nb::type_object kind, nb::str name, nb::handle value) {
    auto* const type = reinterpret_cast<PyTypeObject*>(kind.ptr());
    if (PyDict_SetItem(type->tp_dict, name.ptr(), value.ptr())) throw nb::python_error();
    PyType_Modified(type);
  });
}

}  // namespace holopool::python
