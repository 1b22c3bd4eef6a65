// Waits for Holoscan's late releases (see engine/heap/late_releases.h). Holoscan queues the deleter
// of a tensor that was made from a Python object, for a thread that needs the GIL, and offers no
// way to wait for that queue. But the queue keeps its order, so we send a marker tensor of our own
// through it.
#include <pthread.h>

#include <condition_variable>

#include "interpreter.h"

namespace holopool::python {

std::atomic<uint64_t> holds_ended_late{0};
thread_local bool is_releasing_thread = false;

namespace {

using Clock = std::chrono::steady_clock;
// A deleter may drop a tensor that was received, whose own deleter then joins the queue.
constexpr int kMostRounds = 64;

struct Markers {
  std::mutex mutex;
  std::condition_variable moved;
  uint64_t sent = 0, arrived = 0;
  Clock::time_point moved_at;
}* markers = new Markers;

// These references are never released. None of the callables runs Python code.
nb::handle as_tensor, as_array, make_namespace, marker_interface;

void note_arrival(void*) noexcept {
  const std::lock_guard guard(markers->mutex);
  ++markers->arrived;
  markers->moved_at = Clock::now();
  markers->moved.notify_all();
}

void note_thread(void*) noexcept { is_releasing_thread = true; }

// Returns the marker's number. The marker is wrapped in two tensors, as users' arrays often are.
uint64_t send_marker() {
  const WithGil gil;
  const nb::error_scope earlier_error;
  const bool collected = PyGC_Disable();  // NumPy may be asking, and finalisers are users' code
  uint64_t number;
  {
    const std::lock_guard guard(markers->mutex);
    if (markers->sent == markers->arrived) markers->moved_at = Clock::now();
    number = ++markers->sent;
  }
  try {
    nb::object marker = nb::capsule(markers, note_arrival);
    for (int depth = 0; depth < 2; ++depth) {
      const nb::object carrier = make_namespace();
      carrier.attr("__array_interface__") = marker_interface;
      carrier.attr("marker") = marker;
      marker = as_tensor(as_array(carrier));
      carrier.attr("thread") = nb::capsule(markers, note_thread);
    }
  } catch (nb::python_error& error) {  // the marker has arrived, and the request goes on
    error.discard_as_unraisable("holopool's wait for late releases");
  }
  if (collected) PyGC_Enable();
  return number;
}

// Under `Fragment.run` no thread serves the queue. So a queue that has stood still for the whole
// timeout is not waited for again.
void finish_late_releases(int64_t nanoseconds) {
  if (!as_tensor || in_torch_hook || is_releasing_thread || !may_call_python()) return;
  const auto deadline = [&] { return markers->moved_at + std::chrono::nanoseconds(nanoseconds); };
  for (int round = 0; round < kMostRounds; ++round) {
    if (const std::lock_guard guard(markers->mutex);
        markers->sent > markers->arrived && Clock::now() >= deadline())
      return;
    const uint64_t ended = holds_ended_late, number = send_marker();
    std::unique_lock lock(markers->mutex);
    while (markers->arrived < number && Clock::now() < deadline())
      markers->moved.wait_until(lock, deadline());
    if (markers->arrived < number || holds_ended_late == ended) return;
  }
}

}  // namespace

void bind_late_releases(nb::module_& module) {
  interpreter.finish_late_releases = finish_late_releases;
  pthread_atfork(nullptr, nullptr, [] {
    markers = new Markers;
    as_tensor = {};
  });
  module.def("set_tensor_maker",
             [](nb::object maker, nb::object array, nb::object carrier, nb::dict interface) {
               make_namespace = carrier.release();
               marker_interface = interface.release();
               as_array = array.release();
               as_tensor = maker.release();
             });
}

}  // namespace holopool::python
