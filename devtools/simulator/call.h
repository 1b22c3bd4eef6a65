// What every simulated call shares: the lock, counts, injected failures, contexts and captures.
#pragma once

#include <string_view>
#include <utility>

#include "launch.h"
#include "machine.h"

namespace sim {

struct Thread {
  ~Thread() {
    std::lock_guard guard(machine.mutex);
    for (Stream* stream : own_streams)
      if (stream) stream->alive = false;
  }
  Stream* own_streams[kMaxDevices] = {};
};

// The stack of current contexts, by device. Plain data, since calls come during thread exit.
inline thread_local int contexts[16], context_depth = 0;
inline thread_local int last_error = 0, capture_mode = kGlobalCapture;

// Called once, just before this thread next makes that call. Tests force races with it.
inline thread_local const char* interrupted_call = nullptr;
inline thread_local void (*interruption)() = nullptr;

// Thrown inside a call to end it with a status.
struct Refusal {
  int status;
};

[[noreturn]] inline void refuse(Status status, const std::string& what) {
  throw Refusal{machine.report(status, what)};
}

inline void require_device(int device) {
  if (!machine.device_count) throw Refusal{kNoDevice};
  if (device < 0 || device >= machine.device_count) throw Refusal{kInvalidDevice};
}

// As the runtime does, this gives a thread that has no context one on device 0.
inline int current_device() {
  require_device(context_depth ? contexts[context_depth - 1] : 0);
  if (!context_depth) contexts[context_depth++] = 0;
  machine.devices[contexts[context_depth - 1]].has_context = true;
  return contexts[context_depth - 1];
}

inline Stream& find_stream(void* handle, const char* call) {
  static thread_local Thread thread;
  const auto value = reinterpret_cast<uintptr_t>(handle);
  const int device = current_device();
  if (value <= 2) {
    Stream*& stream = value == 2 ? thread.own_streams[device] : machine.devices[device].legacy;
    if (!stream) (stream = &machine.add_stream(device, true))->legacy = value != 2;
    return *stream;
  }
  const auto found = machine.stream_handles.find(value);
  if (found == machine.stream_handles.end())
    refuse(kInvalidHandle, std::string(call) + " on a dead stream handle");
  return *found->second;
}

// Breaks each capture that `forbids` picks.
template <typename Forbids>
void respect_captures(const char* call, Status status, Forbids forbids) {
  bool broke = false;
  for (auto& stream : machine.streams)
    if (stream->capture && forbids(*stream)) stream->capture->broken = broke = true;
  if (broke) refuse(status, std::string(call) + " broke a graph capture");
}

// For the calls that CUDA's guide names as potentially unsafe during a capture.
inline void unsafe_in_capture(const char* call) {
  respect_captures(call, kCaptureUnsupported, [](const Stream& stream) {
    const Capture& capture = *stream.capture;
    if (capture_mode == kRelaxedCapture || capture.mode == kRelaxedCapture) return false;
    return capture.thread == std::this_thread::get_id() ||
           (capture_mode == kGlobalCapture && capture.mode == kGlobalCapture);
  });
}

inline bool ties_up_legacy(const Stream& capturing, const Stream& used) {
  return used.legacy && capturing.blocking && capturing.device == used.device;
}

inline Stream& use_stream(void* handle, const char* call) {
  Stream& used = find_stream(handle, call);
  respect_captures(call, kCaptureImplicit,
                   [&](const Stream& each) { return ties_up_legacy(each, used); });
  return used;
}

// Calls `queue(stream)` now or, on a capturing stream, at each launch of the graph.
template <typename Queue>
void submit(Stream& stream, Queue queue) {
  if (!stream.capture) return queue(stream);
  Capture& capture = *stream.capture;
  if (capture.broken) throw Refusal{kCaptureInvalidated};
  const auto branch = std::find(capture.streams.begin(), capture.streams.end(), &stream);
  auto& nodes = capture.graph->nodes;
  nodes.push_back({std::move(queue), size_t(branch - capture.streams.begin()), stream.last_nodes});
  stream.last_nodes = {nodes.size() - 1};
}

inline void require_no_kernel_failure() {
  if (machine.kernel_failure) throw Refusal{machine.kernel_failure};
}

inline Graph& find_graph(Graph* graph, const char* call) {
  if (!machine.graphs.count(graph)) refuse(kInvalidValue, std::string(call) + " on a dead graph");
  return *graph;
}

inline void destroy_graph(Graph* graph) {
  machine.graphs.erase(graph);
  delete graph;
}

inline Graph* end_capture(std::shared_ptr<Capture> capture) {
  for (Stream* stream : capture->streams) stream->capture = nullptr;
  capture->ended = true;
  return capture->graph;
}

struct Range {
  Range(const void* pointer, size_t size, const char* call)
      : address(static_cast<char*>(const_cast<void*>(pointer))),
        allocation(machine.allocation_at(pointer)) {
    if (allocation && size > allocation->size - allocation->offset_of(address))
      refuse(kInvalidValue, std::string(call) + " runs past the end of an allocation");
  }
  char* bytes() const {
    return allocation ? allocation->backing + allocation->offset_of(address) : address;
  }
  bool on_device() const { return allocation && allocation->memory == Memory::device; }

  // A graph keeps the addresses that it captured, whatever becomes of their memory.
  void require_live(const char* call) const {
    if (allocation && allocation->freed_at)
      throw Refusal{machine.fail_kernel(
          kIllegalAddress, std::string(call) + " in a graph, on memory that was freed")};
  }

  char* address;
  std::shared_ptr<Allocation> allocation;  // null for pageable memory
};

// For questions about a stream. NVIDIA's own libraries ask none during its capture.
inline Stream& ask_stream(void* handle, const char* call) {
  Stream& stream = use_stream(handle, call);
  respect_captures(call, kCaptureUnsupported, [&](const Stream& each) { return &each == &stream; });
  return stream;
}

inline void require_device_address(const Allocation& allocation, const void* address) {
  if (!allocation.has_device_address(address))
    refuse(kIllegalAddress, "the GPU was given the host address of write-combined memory");
}

// On Jetson, work on any memory at all keeps the CPU from managed memory.
inline void require_cpu_access(const Allocation& allocation) {
  if (!machine.jetson || allocation.memory != Memory::managed) return;
  for (const auto& stream : machine.streams)
    if (stream->device == allocation.device && stream->queued &&
        !machine.host.covers(stream->end()))
      refuse(kIllegalAddress, "the CPU touched managed memory while the GPU had work");
}

template <typename Body>
int simulate(std::string_view name, Body body) {
  if (in_host_callback)
    return machine.report(kNotPermitted, std::string(name) + " in a host callback");
  if (interrupted_call && name == interrupted_call) interrupted_call = nullptr, interruption();
  std::lock_guard guard(machine.mutex);
  auto count = machine.counts.find(name);
  ++(count == machine.counts.end() ? machine.counts[std::string(name)] : count->second);
  try {
    if (machine.forked)
      throw Refusal{machine.report(kNotInitialized, std::string(name) + " after a fork")};
    const bool chosen = machine.failing_call == name ||
                        (machine.failing_call == "*" && name.substr(0, 4) == "cuda");
    if (machine.calls_until_failure >= 0 && chosen && !machine.calls_until_failure--)
      throw Refusal{machine.failure_status};
    body();
    return kSuccess;
  } catch (const Refusal& refusal) {
    if (name.substr(0, 4) == "cuda" && refusal.status != kNotReady) last_error = refusal.status;
    return refusal.status;
  }
}

// With checks off, all work is done when it is queued, so most calls have nothing to do.
#define UNCHECKED(...) \
  if (!::sim::machine.checks) return __VA_ARGS__, 0

}  // namespace sim
