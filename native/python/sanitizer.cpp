// Binds the sanitizer for Python, and finds the line of the app that a buffer is made at.
#include "engine/sanitizer/sanitizer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "holds.h"

namespace holopool::python {
namespace {

using namespace sanitizer;

nb::handle announce, judge;  // never released

std::string_view text_of(nb::handle text) {
  const char* bytes = text && PyUnicode_Check(text.ptr()) ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  if (bytes) return bytes;
  PyErr_Clear();
  return "";
}

bool is_a_library(std::string_view module) {
  const std::string_view package = module.substr(0, module.find('.'));
  for (std::string_view each : {"numpy", "cupy", "cupyx", "scipy", "torch", "holoscan"})
    if (package == each) return true;
  return package == "holopool" && module.find(".apps") == module.npos;
}

// The innermost line that is the app's own. This runs no Python code, since it may be called inside
// a library's allocation hook.
std::string current_line() {
  if (!may_call_python() || !PyGILState_Check()) return {};
  const nb::error_scope earlier_error;
  const bool collected = PyGC_Disable();
  std::string line;
  for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame;) {
    auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    if (!is_a_library(text_of(PyDict_GetItemString(frame.attr("f_globals").ptr(), "__name__")))) {
      const nb::object file = frame.attr("f_code").attr("co_filename");
      const std::string_view path = text_of(file);
      line = std::string(path.substr(path.rfind('/') + 1)) + ":" +
             std::to_string(PyFrame_GetLineNumber(raw));
      break;
    }
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  if (collected) PyGC_Enable();
  return line;
}

void announce_now() {
  try {
    call_python(announce);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("holopool's sanitizer");
  }
}

Certainty ask_the_judge(const Suspicion& suspicion) {
  if (!may_call_python()) return Certainty::no;
  const WithGil gil;
  const nb::error_scope earlier_error;
  try {
    const auto& [finding, part, changed, has_its_own_tensor] = suspicion;
    const auto as_range = [](Span span) {
      return nb::handle(&PyRange_Type)(span.address, span.end());
    };
    const nb::tuple question =
        nb::make_tuple(finding.culprit, finding.reader, finding.why, as_range(part),
                       as_range(changed), has_its_own_tensor);
    return nb::cast<Certainty>(call_python(judge, question));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("holopool's sanitizer");
    return Certainty::perhaps;
  }
}

std::vector<Output> read_outputs(nb::handle described) {
  std::vector<Output> outputs;
  for (nb::handle output : described) {
    outputs.push_back({nb::cast<std::string>(output.attr("name")),
                       nb::cast<uintptr_t>(output.attr("transmitter")),
                       {}});
    for (nb::handle link : output.attr("links"))
      outputs.back().links.push_back({nb::cast<uint32_t>(link.attr("receiver")),
                                      nb::cast<size_t>(link.attr("overlap")),
                                      nb::cast<bool>(link.attr("is_lossy"))});
  }
  return outputs;
}

}  // namespace

void bind_sanitizer(nb::module_& module) {
  interpreter.current_line = current_line;
  nb::enum_<Finding::Bug>(module, "Bug")
      .value("overrun", Finding::Bug::overrun)
      .value("use_after_free", Finding::Bug::use_after_free)
      .value("uninitialized", Finding::Bug::uninitialized)
      .value("partly_unwritten", Finding::Bug::partly_unwritten)
      .value("shared_write", Finding::Bug::shared_write)
      .value("write_after_send", Finding::Bug::write_after_send);
  nb::enum_<Finding::Reader>(module, "Reader")
      .value("on_another_branch", Finding::Reader::on_another_branch)
      .value("queued", Finding::Reader::queued)
      .value("holds", Finding::Reader::holds)
      .value("in_a_tick", Finding::Reader::in_a_tick);
  nb::enum_<Certainty>(module, "Certainty")
      .value("no", Certainty::no)
      .value("perhaps", Certainty::perhaps)
      .value("yes", Certainty::yes);
#define FIELD(type, name) .def_ro(#name, &type::name)
  nb::class_<Origin>(module, "Origin") FIELD(Origin, maker) FIELD(Origin, frame) FIELD(Origin, line)
      FIELD(Origin, shape) FIELD(Origin, size) FIELD(Origin, memory);
  nb::class_<Finding>(module, "RawFinding") FIELD(Finding, bug) FIELD(Finding, culprit)
      FIELD(Finding, frame) FIELD(Finding, offset) FIELD(Finding, length) FIELD(Finding, buffer)
          FIELD(Finding, is_certain) FIELD(Finding, count) FIELD(Finding, reader)
              FIELD(Finding, why) FIELD(Finding, is_proven);
#undef FIELD

  module.def("running_operator", [] { return running_operator; });
  module.def("is_sanitizing", [] { return tick_inspector != nullptr; });
  nb::class_<Sanitizer>(module, "Sanitizer", nb::never_destruct())
      .def_static(
          "instance",
          [](nb::object on_new_finding, nb::object on_suspicion) -> Sanitizer& {
            announce = on_new_finding.release();
            judge = on_suspicion.release();
            Sanitizer::instance().ask_about = ask_the_judge;
            Sanitizer::instance().on_new_finding = [] {
              // Only at the end of a tick is it certain that this thread holds no library's lock.
              if (!ticking || !may_call_python()) return run_later(announce_now);
              const WithGil gil;
              announce_now();
            };
            return Sanitizer::instance();
          },
          nb::rv_policy::reference)
      .def("set_outputs",
           [](Sanitizer& self, uint32_t label, nb::handle outputs) {
             self.set_outputs(label, read_outputs(outputs));
           })
      .def(
          "emitted",
          [](Sanitizer& self, const std::optional<std::string>& port, uintptr_t address,
             size_t size, size_t row, bool has_gaps, size_t crop_width, const std::string& shape) {
            return self.emitted({{address, size}, row, has_gaps, crop_width}, shape, port);
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def(
          "received",
          [](Sanitizer& self, uintptr_t address, size_t size, const std::string& shape,
             nb::handle hold) {
            self.received({address, size}, shape, {lifetime_of_hold(hold), hold.is_none()});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("finish", &Sanitizer::finish)
      .def("findings", &Sanitizer::findings);
  module.def("most_kept_by",
             [](uint32_t label) { return Sanitizer::instance().most_kept_by(label); });
}

}  // namespace holopool::python
