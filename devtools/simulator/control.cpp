// What tests use to steer and question the simulator. None of it is part of CUDA.
#include <pthread.h>

#include "call.h"

using namespace sim;

namespace {

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { machine.mutex.lock(); }, [] { machine.mutex.unlock(); },
                   [] {
                     for (const Device& device : machine.devices)
                       machine.forked |= device.has_context;
                     machine.mutex.unlock();
                   });

// A race between kernels that no one waited for is still reported.
[[maybe_unused]] const int exit_handler = atexit([] {
  std::lock_guard guard(machine.mutex);
  machine.exiting = true;
  if (!machine.forked) machine.run_queued_kernels();
});

const char* text(std::string value) {
  static thread_local std::string kept;
  return (kept = std::move(value)).c_str();
}

}  // namespace

SIM_API void simConfigure(uint64_t seed, int devices, size_t capacity, int pools, int peers,
                          int jetson, int checks) {
  std::lock_guard guard(machine.mutex);
  machine.random.seed(seed);
  machine.device_count = devices;
  machine.capacity = capacity;
  machine.has_pools = pools, machine.has_peers = peers, machine.jetson = jetson;
  machine.checks = checks;
  machine.calls_until_failure = -1;
  machine.kernel_failure = kSuccess;
}

// CUDA does not promise that cudaFree waits for the device.
SIM_API void simFreeWaits(int waits) {
  std::lock_guard guard(machine.mutex);
  machine.free_waits = waits;
}

// Holds back the stream's later work, until `simRelease`.
SIM_API uint64_t simStall(void* stream) {
  uint64_t gate = 0;
  simulate(__func__, [&] {
    machine.closed_gates.insert(gate = ++machine.last_id);
    machine.enqueue(use_stream(stream, "simStall"), {{}, {}, gate});
  });
  return gate;
}

// 0 ends every stall. A host callback that is under way still holds back its stream.
SIM_API void simRelease(uint64_t gate) {
  std::lock_guard guard(machine.mutex);
  for (const uint64_t each : std::set(machine.closed_gates))
    if (gate ? each == gate : !machine.callback_gates.count(each)) machine.open_gate(each);
}

// As a kernel on the stream would, or the CPU if `on_host`. It moves no bytes.
SIM_API int simTouch(void* address, size_t size, int write, void* handle, int on_host) {
  return simulate(__func__, [&] {
    const auto allocation = machine.allocation_at(address);
    if (!allocation) refuse(kInvalidValue, "access to memory that is not CUDA's, or was freed");
    Stream* stream = on_host ? nullptr : &use_stream(handle, "simTouch");
    if (stream) require_device_address(*allocation, address);
    if (stream) machine.enqueue(*stream, {});
    if (!stream) require_cpu_access(*allocation);
    machine.access(*allocation, address, size, write, stream, "simTouch");
  });
}

// The call of this name ("*" for any) fails, once, after `skipped` of them have succeeded.
SIM_API void simFail(const char* call, int64_t skipped, int status) {
  std::lock_guard guard(machine.mutex);
  machine.failing_call = call, machine.calls_until_failure = skipped,
  machine.failure_status = status;
}

SIM_API void simBeforeNext(const char* call, void (*function)()) {
  interrupted_call = call, interruption = function;
}

SIM_API int simFailureIsPending() {
  std::lock_guard guard(machine.mutex);
  return machine.calls_until_failure >= 0;
}

// Taking them also revives a device on which a kernel has failed.
SIM_API const char* simTakeViolations() {
  std::lock_guard guard(machine.mutex);
  machine.run_queued_kernels();
  machine.kernel_failure = kSuccess;
  std::string lines;
  for (const std::string& violation : machine.violations) lines += violation + "\n";
  machine.violations.clear();
  return text(lines);
}

SIM_API const char* simTakeCounts() {
  std::lock_guard guard(machine.mutex);
  std::string lines;
  for (const auto& [name, count] : machine.counts)
    lines += name + "=" + std::to_string(count) + "\n";
  machine.counts.clear();
  return text(lines);
}

SIM_API const char* simTakeEvents() {
  std::lock_guard guard(machine.mutex);
  std::string lines;
  for (const auto& [handle, count] : machine.events_recorded)
    lines += std::to_string(uintptr_t(handle)) + "=" + std::to_string(count) + "\n";
  machine.events_recorded.clear();
  return text(lines);
}

SIM_API size_t simBytes(int peak) {
  std::lock_guard guard(machine.mutex);
  return peak ? machine.bytes_at_most : machine.bytes_ever;
}

SIM_API size_t simDevicePeak() {
  std::lock_guard guard(machine.mutex);
  return machine.device_bytes_at_most;
}

SIM_API void simResetPeaks() {
  std::lock_guard guard(machine.mutex);
  machine.bytes_at_most = machine.bytes_now;
  machine.device_bytes_at_most = machine.devices[0].used;
}

// Live allocations, events, streams, pools, graphs and user objects.
SIM_API size_t simLiveObjects() {
  std::lock_guard guard(machine.mutex);
  return machine.allocations.size() + machine.events.size() + machine.stream_handles.size() +
         machine.pools.size() + machine.graphs.size() + machine.user_objects.size();
}

SIM_API int simHasContext(int device) { return machine.devices[device].has_context; }

// cudaHostAlloc's flags, or a bit for each piece of advice. Bit 31 says that it is from a pool.
SIM_API unsigned simFlags(void* address) {
  std::lock_guard guard(machine.mutex);
  const auto allocation = machine.allocation_at(address);
  return allocation->flags | (allocation->pool ? 1u << 31 : 0);
}
