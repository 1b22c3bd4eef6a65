// Binds the CUDA calls that Python makes: facts about devices, copies and events. They go through
// our own table, so that the package needs neither CuPy nor cuda-python.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "engine/ordering/device_wait.h"
#include "engine/pipeline/pipeline.h"
#include "interpreter.h"

namespace holopool::python {
namespace {

void* pointer(uintptr_t value) { return reinterpret_cast<void*>(value); }

// Unlike nanobind's guard, it is safe on a daemon thread while the interpreter exits.
struct WithoutGil : Unblocked {
  WithoutGil() { engage(); }
};

class Event {
 public:
  // The event is recorded at once. `device` says whose default stream is meant.
  Event(uintptr_t handle, int device) : Event(Ordering::identify(pointer(handle), device)) {}
  explicit Event(const Stream& stream) {
    device_ = stream.device;
    cuda::OnDevice on_device(device_);
    CUDA_CHECK(EventCreateWithFlags, &event_, cuda::kEventDisableTiming);
    const int status = cuda::api.EventRecord(event_, stream.handle);
    if (status != cuda::kSuccess) cuda::api.EventDestroy(event_);
    cuda::check(status, "cudaEventRecord");
  }
  Event(const Event&) = delete;
  ~Event() {
    try {
      cuda::OnDevice on_device(device_);
      cuda::succeeded(cuda::api.EventDestroy(event_));
    } catch (const Error&) {  // CUDA is gone, at exit or after a fork, and so is the event
    }
  }

  bool finished() const {
    cuda::Relaxed relaxed(device_);
    return cuda::event_finished(event_);
  }
  void synchronize() const {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(EventSynchronize, event_);
  }
  void make_wait(uintptr_t stream, int device) const {
    cuda::OnDevice on_device(device);
    CUDA_CHECK(StreamWaitEvent, pointer(stream), event_, 0);
  }

 private:
  void* event_ = nullptr;
  int device_;
};

// Makes later work on `stream` run after the work so far on `other`. One of the two is the ticking
// operator's. If that is a blocking stream and the other is the legacy stream, CUDA orders them
// already.
void follow_stream(uintptr_t stream, uintptr_t other, int device) {
  const auto is_legacy = [](uintptr_t handle) { return handle <= uintptr_t(cuda::kLegacyStream); };
  if (ticking && (is_legacy(stream) || is_legacy(other))) {
    const auto given = ticking->stream_with(pointer(std::max(stream, other)));
    if (given && given->blocking) return;
  }
  const cuda::OnDevice on_device(device);
  // Another thread's capture only delays the wait. In the caller's own capture no work has been
  // queued, so there is nothing to wait for.
  for (const int64_t until = read_clock() + 30 * kSecond;; usleep(100)) {
    const cuda::NoCaptureBegins no_capture;
    const bool could_end = cuda::only_other_threads_capture();
    const Stream earlier = Ordering::identify_unless_capturing(pointer(other), device);
    if (!earlier.was_capturing() &&
        !cuda::is_capturing(is_legacy(stream) ? cuda::kLegacyStream : pointer(stream)))
      return Event(earlier).make_wait(stream, device);  // step: current stream
    if (!(could_end || cuda::only_other_threads_capture()) || read_clock() > until) return;
  }
}

struct CurrentDevice {
  std::optional<cuda::OnDevice> scope;
};

bool enable_peer_access(int device, int peer) {
  int possible = 0;
  CUDA_CHECK(DeviceCanAccessPeer, &possible, device, peer);
  if (!possible) return false;
  cuda::Relaxed relaxed(device);
  const int status = cuda::api.DeviceEnablePeerAccess(peer, 0);
  return cuda::succeeded(status) || status == cuda::kPeerAccessAlreadyEnabled;
}

}  // namespace

void bind_cuda(nb::module_& module) {
  using NoGil = nb::call_guard<WithoutGil>;
  const auto as_pair = [](cuda::MemoryInfo info) { return std::pair(info.available, info.total); };

  module.def("load_cuda", cuda::load);
  module.def("driver_version", cuda::driver_version, NoGil());
  module.def("free_waits_for_device", free_waits_for_device, NoGil());
  module.def("is_capturing", [](uintptr_t stream, int device) {
    const cuda::OnDevice on_device(device);
    return cuda::is_capturing(stream ? pointer(stream) : cuda::kLegacyStream);
  });
  module.def("follow_stream", follow_stream, NoGil());
  module.def("device_count", cuda::device_count, NoGil());
  module.def("device_name", cuda::device_name);
  module.def("has_memory_pools", cuda::has_memory_pools);
  module.def("can_prefetch", cuda::shares_managed_memory);
  module.def("device_attribute", cuda::attribute);
  module.def("enable_peer_access", enable_peer_access, NoGil());
  module.def(
      "device_memory", [=](int device) { return as_pair(cuda::memory_info(device)); }, NoGil());
  module.def(
      "wait_for_device",
      [](int device) { return Ordering::wait_for_device(device, DeviceWait::as_free); }, NoGil());
  module.def(
      "system_memory", [=](const std::string& root) { return as_pair(system_memory_info(root)); },
      nb::arg() = "/");

  module.def(
      "copy",
      [](uintptr_t to, uintptr_t from, size_t size, uintptr_t stream, int device) {
        cuda::OnDevice on_device(device);
        CUDA_CHECK(MemcpyAsync, pointer(to), pointer(from), size, 4 /* cudaMemcpyDefault */,
                   pointer(stream));
      },
      NoGil());
  module.def(
      "copy_rows",
      [](uintptr_t to, size_t to_pitch, uintptr_t from, size_t from_pitch, size_t width,
         size_t rows, uintptr_t stream, int device) {
        cuda::OnDevice on_device(device);
        CUDA_CHECK(Memcpy2DAsync, pointer(to), to_pitch, pointer(from), from_pitch, width, rows,
                   4 /* cudaMemcpyDefault */, pointer(stream));
      },
      NoGil());
  module.def(
      "copy_peer",
      [](uintptr_t to, int to_device, uintptr_t from, int from_device, size_t size,
         uintptr_t stream) {
        cuda::OnDevice on_device(to_device);
        CUDA_CHECK(MemcpyPeerAsync, pointer(to), to_device, pointer(from), from_device, size,
                   pointer(stream));
      },
      NoGil());
  module.def(
      "fill",
      [](uintptr_t to, uint8_t value, size_t size, uintptr_t stream, int device) {
        cuda::OnDevice on_device(device);
        CUDA_CHECK(MemsetAsync, pointer(to), value, size, pointer(stream));
      },
      NoGil());
  module.def(
      "prefetch",
      [](uintptr_t address, size_t size, int to, uintptr_t stream, int device) {
        cuda::OnDevice on_device(device);
        cuda::prefetch(pointer(address), size, to, pointer(stream));
      },
      NoGil());

  nb::class_<CurrentDevice>(module, "CurrentDevice")
      .def("__init__", [](CurrentDevice* self,
                          int device) { (new (self) CurrentDevice)->scope.emplace(device); })
      .def("leave", [](CurrentDevice& self) { self.scope.reset(); });

  nb::class_<Event>(module, "Event")
      .def(nb::init<uintptr_t, int>())
      .def("finished", &Event::finished)
      .def("synchronize", &Event::synchronize, NoGil())
      .def("make_wait", &Event::make_wait);
}

}  // namespace holopool::python
