// Binds the list of incidents that `run --fail-on` checks.
#include "engine/ledger/incidents.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "interpreter.h"

namespace holopool::python {

void bind_incidents(nb::module_& module) {
  nb::enum_<Incident::Type>(module, "IncidentType")
      .value("failure", Incident::Type::failure)
      .value("wait", Incident::Type::wait)
      .value("late_allocation", Incident::Type::late_allocation);
  nb::class_<Incident>(module, "RawIncident")
      .def_ro("type", &Incident::type)
      .def_ro("label", &Incident::label)
      .def_ro("frame", &Incident::frame)
      .def_ro("size", &Incident::size)
      .def_ro("memory", &Incident::memory)
      .def_ro("line", &Incident::line)
      .def_ro("count", &Incident::count);
  module.def("incidents", incidents::all);
  module.def("set_warm_up", [](uint64_t frames, bool keeps_idle_memory) {
    incidents::warm_up_frames = frames;
    IdleTimer::keeps_memory_in_runs = keeps_idle_memory;
  });
  // These are for a library whose statistics are read after its tick, when the line is long gone.
  module.def("note_memory_taken", [](size_t size, Kind memory) {
    incidents::took_memory(size, memory);
    incidents::owes_a_line = false;
  });
  module.def("note_failure", [](Kind memory) {
    incidents::note(Incident::Type::failure, 0, memory);
    incidents::owes_a_line = false;
  });
}

}  // namespace holopool::python
