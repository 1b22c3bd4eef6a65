// Streams, events and graph capture.
#include "call.h"

using namespace sim;

namespace {

Event& find_event(Event* event, const char* call) {
  if (!machine.events.count(event)) refuse(kInvalidHandle, std::string(call) + " on a dead event");
  return *event;
}

void finish(const char* call, Point point, Clock clock, bool blocking) {
  unsafe_in_capture(call);
  if (blocking)
    machine.wait(point);
  else if (!machine.poll(point))
    throw Refusal{kNotReady};
  machine.host.join(clock);
  if (blocking)
    for (Pool* pool : machine.pools) machine.trim(*pool, pool->threshold);
}

void finish_stream(const char* call, void* handle, bool blocking) {
  Stream& stream = ask_stream(handle, call);
  if (stream.legacy && blocking) machine.enqueue(stream, {});
  finish(call, stream.end(), stream.clock, blocking);
}

void finish_event(const char* call, Event* handle, bool blocking) {
  const Event& event = find_event(handle, call);
  if (event.captured) refuse(kCapturedEvent, std::string(call) + " on a captured event");
  finish(call, event.point, event.clock, blocking);
}

}  // namespace

SIM_API int cudaStreamCreateWithFlags(void** handle, unsigned flags) {
  return simulate(__func__, [&] {
    uintptr_t value = 0x1000;  // the lowest that is free, so that handles are reused at once
    while (machine.stream_handles.count(value)) value += 0x10;
    machine.stream_handles[value] = &machine.add_stream(current_device(), !(flags & 1));
    *handle = reinterpret_cast<void*>(value);
  });
}

SIM_API int cudaStreamCreate(void** handle) { return cudaStreamCreateWithFlags(handle, 0); }

SIM_API int cudaStreamCreateWithPriority(void** handle, unsigned flags, int) {
  return cudaStreamCreateWithFlags(handle, flags);
}

SIM_API int cudaStreamDestroy(void* handle) {
  return simulate(__func__, [&] {
    if (reinterpret_cast<uintptr_t>(handle) <= 2) throw Refusal{kInvalidHandle};
    find_stream(handle, "cudaStreamDestroy").alive = false;  // its work still runs
    machine.stream_handles.erase(reinterpret_cast<uintptr_t>(handle));
  });
}

SIM_API int cudaStreamGetId(void* handle, unsigned long long* id) {
  UNCHECKED(*id = reinterpret_cast<uintptr_t>(handle));
  return simulate(__func__, [&] { *id = ask_stream(handle, "cudaStreamGetId").id; });
}

SIM_API int cudaStreamGetFlags(void* handle, unsigned* flags) {
  return simulate(__func__, [&] { *flags = !ask_stream(handle, "cudaStreamGetFlags").blocking; });
}

SIM_API int cudaStreamGetDevice(void* handle, int* device) {
  UNCHECKED(*device = 0);
  return simulate(__func__, [&] { *device = ask_stream(handle, "cudaStreamGetDevice").device; });
}

SIM_API int cudaStreamSynchronize(void* handle) {
  UNCHECKED(void());
  return simulate(__func__, [&] { finish_stream("cudaStreamSynchronize", handle, true); });
}

SIM_API int cudaStreamQuery(void* handle) {
  UNCHECKED(void());
  return simulate(__func__, [&] { finish_stream("cudaStreamQuery", handle, false); });
}

SIM_API int cudaStreamWaitEvent(void* handle, Event* event, unsigned) {
  UNCHECKED(void());
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaStreamWaitEvent");
    if (find_event(event, "cudaStreamWaitEvent").captured != stream.capturing) {
      stream.capture_broken = true;
      refuse(kCaptureIsolation, "cudaStreamWaitEvent crossed the boundary of a graph capture");
    }
    if (stream.capturing || !event->point.tick) return;
    stream.clock.join(event->clock);
    machine.enqueue(stream, {{event->point}, {}});
  });
}

SIM_API int cudaLaunchHostFunc(void* handle, void (*function)(void*), void* data) {
  UNCHECKED(function(data));
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaLaunchHostFunc");
    if (stream.capturing) return;
    // It runs on a thread of CUDA's, and holds back only its own stream.
    const uint64_t gate = *machine.closed_gates.insert(++machine.last_id).first;
    const auto call = [=] {
      in_host_callback = true;
      function(data);
      std::lock_guard guard(machine.mutex);
      machine.open_gate(gate);
    };
    machine.enqueue(stream, {{}, [call] { std::thread(call).detach(); }});
    machine.enqueue(stream, {{}, {}, gate});
  });
}

SIM_API int cudaEventCreateWithFlags(Event** event, unsigned) {
  return simulate(__func__, [&] {
    machine.events.insert(*event = new Event{current_device(), false, {}, {}});
  });
}

SIM_API int cudaEventCreate(Event** event) { return cudaEventCreateWithFlags(event, 0); }

SIM_API int cudaEventDestroy(Event* event) {
  return simulate(__func__, [&] {
    machine.events.erase(&find_event(event, "cudaEventDestroy"));
    delete event;
  });
}

SIM_API int cudaEventRecord(Event* event, void* handle) {
  UNCHECKED(void());
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaEventRecord");
    if (find_event(event, "cudaEventRecord").device != stream.device)
      refuse(kInvalidHandle, "cudaEventRecord with an event of another device");
    ++machine.events_recorded[stream.legacy ? nullptr : handle];
    if ((event->captured = stream.capturing)) return;
    event->point = machine.enqueue(stream, {});
    event->clock = stream.clock;
  });
}

SIM_API int cudaEventQuery(Event* event) {
  UNCHECKED(void());
  return simulate(__func__, [&] { finish_event("cudaEventQuery", event, false); });
}

SIM_API int cudaEventSynchronize(Event* event) {
  UNCHECKED(void());
  return simulate(__func__, [&] { finish_event("cudaEventSynchronize", event, true); });
}

SIM_API int cudaStreamBeginCapture(void* handle, int mode) {
  return simulate(__func__, [&] {
    Stream& stream = find_stream(handle, "cudaStreamBeginCapture");
    if (stream.legacy || stream.capturing)
      throw Refusal{stream.legacy ? kCaptureUnsupported : kIllegalState};
    stream.capturing = true;
    stream.capture_broken = false;
    stream.capture_mode = mode;
    stream.capture_thread = std::this_thread::get_id();
  });
}

SIM_API int cudaStreamEndCapture(void* handle, void** graph) {
  return simulate(__func__, [&] {
    Stream& stream = find_stream(handle, "cudaStreamEndCapture");
    if (!stream.capturing) throw Refusal{kIllegalState};
    stream.capturing = false;
    *graph = nullptr;  // captured work is dropped: graphs cannot be launched here
    if (stream.capture_broken) throw Refusal{kCaptureInvalidated};
  });
}

SIM_API int cudaStreamIsCapturing(void* handle, int* status) {
  UNCHECKED(*status = 0);
  return simulate(__func__, [&] {
    const Stream& stream = find_stream(handle, "cudaStreamIsCapturing");
    for (auto& other : machine.streams)  // an error, but the capture stays valid
      if (other->alive && other->capturing && ties_up_legacy(*other, stream))
        throw Refusal{kCaptureImplicit};
    *status = stream.capturing ? 1 + stream.capture_broken : 0;
  });
}

SIM_API int cudaThreadExchangeStreamCaptureMode(int* mode) {
  return std::swap(*mode, capture_mode), kSuccess;
}
