// Copies and fills, with the rules of CUDA's "API synchronization behavior".
#include <cstring>

#include "call.h"

using namespace sim;

namespace {

// With `stages`, pageable memory is read before the call returns. A graph reads it in its turn.
Point queue_copy(const char* call, const Range& to, const Range& from, size_t size, Stream& stream,
                 bool stages) {
  to.require_live(call);
  from.require_live(call);
  Work work{{}, [=] { memmove(to.bytes(), from.bytes(), size); }};
  if (stages && !from.allocation && to.allocation)
    work.run = [=, staged = std::string(from.address, size)] {
      memcpy(to.bytes(), staged.data(), size);
    };
  const Point end = machine.enqueue(stream, std::move(work));
  if (from.allocation) machine.access(*from.allocation, from.address, size, false, &stream, call);
  if (to.allocation) machine.access(*to.allocation, to.address, size, true, &stream, call);
  return end;
}

void copy(const char* call, void* destination, const void* source, size_t size, void* handle,
          bool blocking) {
  Stream& stream = use_stream(handle, call);
  if (!size) return;
  const Range to(destination, size, call), from(source, size, call);
  if (size_t(std::abs(to.address - from.address)) < size)
    refuse(kInvalidValue, std::string(call) + " between ranges that overlap");
  if (to.on_device() && from.on_device() && to.allocation->device != from.allocation->device)
    ++machine.counts[machine.reaches(to.allocation->device, *from.allocation)
                         ? "direct peer copy"
                         : "driver-staged peer copy"];
  if (!machine.checks) return void(memmove(to.bytes(), from.bytes(), size));
  if (stream.capture)
    return submit(stream, [=](Stream& on) { queue_copy(call, to, from, size, on, false); });

  const Point end = queue_copy(call, to, from, size, stream, true);
  if (!to.allocation || (blocking && !to.on_device()) ||
      (blocking && from.allocation && !from.on_device())) {
    const Clock clock = stream.clock;
    machine.wait(end);
    machine.host.join(clock);
    require_no_kernel_failure();
  }
}

}  // namespace

SIM_API int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void* stream) {
  return simulate(__func__, [&] { copy("cudaMemcpyAsync", to, from, size, stream, false); });
}

SIM_API int cudaMemcpy(void* to, const void* from, size_t size, int) {
  return simulate(__func__, [&] { copy("cudaMemcpy", to, from, size, nullptr, true); });
}

SIM_API int cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t size, void* stream) {
  return simulate(__func__, [&] {
    const auto destination = machine.allocation_at(to), source = machine.allocation_at(from);
    if (!destination || !source || destination->device != to_device ||
        source->device != from_device)
      refuse(kInvalidValue, "cudaMemcpyPeerAsync names the wrong device");
    copy("cudaMemcpyPeerAsync", to, from, size, stream, false);
  });
}

SIM_API int cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t size) {
  return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, nullptr);
}

SIM_API int cudaMemcpy2DAsync(char* to, size_t to_pitch, const char* from, size_t from_pitch,
                              size_t width, size_t height, int, void* stream) {
  return simulate(__func__, [&] {
    if (width > std::min(to_pitch, from_pitch) || std::max(to_pitch, from_pitch) > INT32_MAX)
      refuse(kInvalidValue, "cudaMemcpy2DAsync with a pitch that is below its width, or too large");
    for (size_t row = 0; row < height; ++row)
      copy("cudaMemcpy2DAsync", to + row * to_pitch, from + row * from_pitch, width, stream, false);
  });
}

SIM_API int cudaMemsetAsync(void* address, int value, size_t size, void* handle) {
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaMemsetAsync");
    if (!size) return;
    const Range to(address, size, "cudaMemsetAsync");
    if (!to.allocation)
      refuse(kInvalidValue, "cudaMemsetAsync of memory that is not CUDA's, or was freed");
    require_device_address(*to.allocation, address);
    if (!machine.checks) return void(memset(to.bytes(), value, size));
    submit(stream, [=](Stream& on) {
      to.require_live("cudaMemsetAsync");
      machine.enqueue(on, {{}, [=] { memset(to.bytes(), value, size); }});
      machine.access(*to.allocation, address, size, true, &on, "cudaMemsetAsync");
    });
  });
}

SIM_API int cudaMemset(void* address, int value, size_t size) {
  return cudaMemsetAsync(address, value, size, nullptr);
}
