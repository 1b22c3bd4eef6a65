// What the hooks in holopool/_libraries report of CuPy's and PyTorch's streams. They run inside
// an app's own calls, so none of this raises: with no usable CUDA it does nothing.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>

#include "engine/heap/live_block.h"
#include "engine/ordering/reported_capture.h"
#include "pipeline.h"

namespace holopool::python {
namespace {

void* as_handle(uintptr_t value) { return reinterpret_cast<void*>(value); }

template <typename Call>
auto if_cuda_works(Call call) -> decltype(call()) {
  try {
    if (cuda::api.StreamGetId && !cuda::lost_to_fork()) return call();
  } catch (const Error&) {
  }
  return decltype(call())();
}

std::unique_ptr<MadeStream> stream_made(uintptr_t handle, int device,
                                        std::optional<bool> blocking) {
  return if_cuda_works([&] {
    auto made = std::make_unique<MadeStream>();
    made->stream = TiedStream::add(as_handle(handle), device, blocking);
    tie_made_stream(made->stream);
    return made;
  });
}

std::unique_ptr<CurrentStream> enter_stream(uintptr_t handle, int device, bool is_reported,
                                            std::optional<bool> blocking) {
  return if_cuda_works([&] {
    return std::make_unique<CurrentStream>(as_handle(handle), device, is_reported, blocking);
  });
}

void set_thread_stream(uintptr_t handle, int device, bool is_reported,
                       std::optional<bool> blocking) {
  if_cuda_works([&] { set_lasting_stream(as_handle(handle), device, is_reported, blocking); });
}

void stream_may_join_a_capture(uintptr_t handle) {
  if_cuda_works([&] {
    if (const auto stream = TiedStream::find(as_handle(handle))) stream->before_capture(false);
  });
}

std::unique_ptr<ReportedCapture> report_capture(uintptr_t handle, int device) {
  if (handle <= uintptr_t(cuda::kLegacyStream)) return nullptr;  // CUDA will refuse it
  return if_cuda_works(
      [&] { return std::make_unique<ReportedCapture>(as_handle(handle), device); });
}

}  // namespace

// A stream that ends in a capture which nobody reported costs a wait for the device.
void note_stream_ends(void* handle) {
  Unblocked unblocked;
  if (Graph::any_may_be_captured()) unblocked.engage();
  if_cuda_works([&] {
    for (const auto& heap : Heap::all()) forget_stream(*heap, handle);
    TiedStream::end(handle);
  });
}

void bind_streams(nb::module_& module) {
  nb::class_<MadeStream>(module, "MadeStream");
  nb::class_<CurrentStream>(module, "CurrentStream")
      .def("description", [](const CurrentStream& self) -> nb::object {
        if (!self.stream()) return nb::none();
        const OperatorStream& events = *self.stream()->events;
        return nb::make_tuple(events.stream.device, events.blocking);
      });
  nb::class_<HandedWork>(module, "HandedWork")
      .def_prop_ro("caller",
                   [](const HandedWork& self) { return uintptr_t(self.callers_ties.get()); })
      .def("begin", &HandedWork::begin)
      .def_static("end", HandedWork::end);
  module.def("hand_over_work", HandedWork::from_the_caller);
  module.def("stream_may_join_a_capture", stream_may_join_a_capture);
  module.def("note_collection", [](nb::str phase, nb::handle) {
    is_collecting_garbage = !strcmp(phase.c_str(), "start");
  });
  nb::class_<ReportedCapture>(module, "ReportedCapture").def("begun", &ReportedCapture::begun);
  module.def("stream_made", stream_made, nb::arg(), nb::arg(), nb::arg().none());
  module.def("stream_ends", [](uintptr_t handle) { note_stream_ends(as_handle(handle)); });
  module.def("enter_stream", enter_stream, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("set_thread_stream", set_thread_stream, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("report_capture", report_capture);
}

}  // namespace holopool::python
