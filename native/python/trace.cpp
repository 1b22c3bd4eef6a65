// Binds the trace file and its replay for Python.
#include <nanobind/stl/string.h>

#include "engine/heap/replay.h"
#include "interpreter.h"

namespace holopool::python {

void bind_trace(nb::module_& module) {
  module.def("start_trace", trace::start);
  module.def("trace_note", trace::note);
  module.def("finish_trace", trace::finish);

  nb::class_<Replay>(module, "ReplayEngine")
      .def(nb::init<>())
      .def(
          "add",
          [](Replay& self, uint16_t number, const Handle& handle, bool has_partitions) {
            self.heaps[number] = {handle.owner->heap, has_partitions};
          },
          nb::keep_alive<1, 3>())
      .def("feed",
           [](Replay& self, uintptr_t records, size_t count, bool stops_at_failure) {
             const nb::gil_scoped_release unblocked;
             return self.feed(reinterpret_cast<const trace::Record*>(records), count,
                              stops_at_failure);
           })
      .def("failures", [](const Replay& self, uint16_t number) {
        const Replay::Replayed& of = self.heaps.at(number);
        const nb::object first =
            of.first_failure ? describe(*of.first_failure) : nb::object(nb::none());
        return nb::make_tuple(of.failures, of.first_failure_time, first);
      });
}

}  // namespace holopool::python
