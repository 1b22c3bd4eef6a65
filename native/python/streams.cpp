// What the hooks in holopool/_libraries report of CuPy's and PyTorch's streams. They run inside an
// app's own calls, so none of this raises: with no usable CUDA it does nothing.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>

#include "engine/live_block.h"
#include "engine/reported_capture.h"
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
    if (ticking) ticking->ties->add(made->stream, true);  // step: made in a tick
    return made;
  });
}

void stream_ends(uintptr_t handle) {
  if_cuda_works([&] {
    for (const auto& heap : Heap::all()) forget_stream(*heap, as_handle(handle));
    TiedStream::end(as_handle(handle));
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

std::unique_ptr<ReportedCapture> report_capture(uintptr_t handle, int device) {
  if (handle <= uintptr_t(cuda::kLegacyStream)) return nullptr;  // CUDA will refuse it
  return if_cuda_works(
      [&] { return std::make_unique<ReportedCapture>(as_handle(handle), device); });
}

}  // namespace

void bind_streams(nb::module_& module) {
  nb::class_<MadeStream>(module, "MadeStream");
  nb::class_<CurrentStream>(module, "CurrentStream");
  nb::class_<ReportedCapture>(module, "ReportedCapture").def("begun", &ReportedCapture::begun);
  module.def("stream_made", stream_made, nb::arg(), nb::arg(), nb::arg().none());
  module.def("stream_ends", stream_ends);
  module.def("enter_stream", enter_stream, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("set_thread_stream", set_thread_stream, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("report_capture", report_capture);
}

}  // namespace holopool::python
