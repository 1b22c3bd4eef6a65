// Streams, events and host callbacks.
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
  require_no_kernel_failure();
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
  if (event.capture) refuse(kCapturedEvent, std::string(call) + " on a captured event");
  finish(call, event.point, event.clock, blocking);
}

// A wait for a captured event is a dependency in the graph, and draws its stream into the capture.
void wait_in_capture(Stream& stream, const Event& event) {
  const auto break_captures = [&](Status status, const char* why) {
    for (const auto& capture : {stream.capture, event.capture})
      if (capture) capture->broken = true;
    refuse(status, std::string("cudaStreamWaitEvent ") + why);
  };
  if (!event.capture || event.capture->ended || stream.legacy)
    break_captures(kCaptureIsolation, "crossed the boundary of a graph capture");
  if (stream.capture && stream.capture != event.capture)
    break_captures(kCaptureMerge, "would merge two graph captures");
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.last_nodes.clear();
    event.capture->streams.push_back(&stream);
  }
  stream.last_nodes.insert(event.nodes.begin(), event.nodes.end());
}

// The callback runs on a thread of CUDA's, and holds back only its own stream.
void queue_callback(Stream& stream, const std::function<void()>& callback) {
  const uint64_t gate = *machine.closed_gates.insert(++machine.last_id).first;
  machine.callback_gates.insert(gate);
  const auto call = [=] {
    in_host_callback = true;
    callback();
    std::lock_guard guard(machine.mutex);
    machine.open_gate(gate);
  };
  machine.enqueue(stream, {});  // this takes in the order that the legacy stream imposes
  const auto start = [call, earlier_work = stream.clock] {
    if (machine.exiting) return;
    machine.host.join(earlier_work);
    std::thread(call).detach();
  };
  machine.enqueue(stream, {{}, start});
  machine.in_the_background(stream.clock, nullptr);
  machine.enqueue(stream, {{}, {}, gate});
}

}  // namespace

SIM_API int cudaStreamCreateWithPriority(void** handle, unsigned flags, int priority) {
  return simulate("cudaStreamCreateWithFlags", [&] {
    uintptr_t value = 0x1000;  // the lowest that is free, so that handles are reused at once
    while (machine.stream_handles.count(value)) value += 0x10;
    machine.stream_handles[value] = &machine.add_stream(current_device(), !(flags & 1));
    machine.stream_handles[value]->priority = priority;
    *handle = reinterpret_cast<void*>(value);
  });
}

SIM_API int cudaStreamCreateWithFlags(void** handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

SIM_API int cudaStreamCreate(void** handle) { return cudaStreamCreateWithFlags(handle, 0); }

SIM_API int cudaStreamDestroy(void* handle) {
  return simulate(__func__, [&] {
    if (reinterpret_cast<uintptr_t>(handle) <= 2) throw Refusal{kInvalidHandle};
    Stream& stream = find_stream(handle, "cudaStreamDestroy");
    if (stream.capture && stream.capture->streams.front() == &stream)
      destroy_graph(end_capture(stream.capture));
    stream.alive = false;  // its work still runs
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

SIM_API int cudaStreamGetPriority(void* handle, int* priority) {
  return simulate(__func__,
                  [&] { *priority = ask_stream(handle, "cudaStreamGetPriority").priority; });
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
    if (find_event(event, "cudaStreamWaitEvent").capture || stream.capture)
      return wait_in_capture(stream, *event);
    if (!event->point.tick) return;
    stream.clock.join(event->clock);
    machine.enqueue(stream, {{event->point}, {}});
  });
}

SIM_API int cudaLaunchHostFunc(void* handle, void (*function)(void*), void* data) {
  UNCHECKED(function(data));
  return simulate(__func__, [&] {
    submit(use_stream(handle, "cudaLaunchHostFunc"),
           [=](Stream& on) { queue_callback(on, [=] { function(data); }); });
  });
}

SIM_API int cudaStreamAddCallback(void* handle, void (*function)(void*, int, void*), void* data,
                                  unsigned) {
  return simulate(__func__, [&] {
    queue_callback(ask_stream(handle, "cudaStreamAddCallback"),
                   [=] { function(handle, kSuccess, data); });
  });
}

SIM_API int cudaEventCreateWithFlags(Event** event, unsigned) {
  return simulate(__func__, [&] {
    machine.events.insert(*event = new Event{current_device(), {}, {}, {}, {}, {}});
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
    event->capture = stream.capture;
    event->nodes = stream.last_nodes;
    if (event->capture) return;
    event->recorded_at = std::chrono::steady_clock::now();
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

// The time between the two calls that recorded them, since the simulator knows no GPU time.
SIM_API int cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return simulate(__func__, [&] {
    for (Event* event : {start, end}) finish_event("cudaEventElapsedTime", event, false);
    if (!start->point.tick || !end->point.tick) throw Refusal{kInvalidHandle};
    using Milliseconds = std::chrono::duration<float, std::milli>;
    *milliseconds = Milliseconds(end->recorded_at - start->recorded_at).count();
  });
}
