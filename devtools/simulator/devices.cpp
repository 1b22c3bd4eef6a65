// Devices, contexts and errors.
#include <cstring>

#include "call.h"

using namespace sim;

namespace {

void* context_of(int device) { return &machine.devices[device]; }

int cuDeviceGet(int* device, int ordinal) {
  return simulate(__func__, [&] { require_device(*device = ordinal); });
}

int cuDeviceGetName(char* name, int length, int device) {
  return simulate(__func__, [&] { snprintf(name, length, "Simulated GPU %d", device); });
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  return simulate(__func__, [&] {
    require_device(device);
    machine.devices[device].has_context = true;
    *context = context_of(device);
  });
}

int cuCtxGetCurrent(void** context) {
  *context = context_depth ? context_of(contexts[context_depth - 1]) : nullptr;
  return kSuccess;
}

int cuCtxPushCurrent(void* context) {
  contexts[context_depth++] = static_cast<Device*>(context) - machine.devices;
  return kSuccess;
}

int cuCtxPopCurrent(void** context) {
  cuCtxGetCurrent(context);
  --context_depth;
  return kSuccess;
}

}  // namespace

SIM_API int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, int* found) {
  *function = nullptr;
#define OFFER(call) \
  if (!strcmp(name, #call)) *function = reinterpret_cast<void*>(call)
  OFFER(cuDeviceGet);
  OFFER(cuDeviceGetName);
  OFFER(cuDevicePrimaryCtxRetain);
  OFFER(cuCtxGetCurrent);
  OFFER(cuCtxPushCurrent);
  OFFER(cuCtxPopCurrent);
  if (found) *found = *function ? 0 : 1;
  return kSuccess;
}

SIM_API int cudaGetDeviceCount(int* count) {
  return simulate(__func__, [&] { *count = machine.device_count, require_device(0); });
}

SIM_API int cudaGetDevice(int* device) {
  *device = context_depth ? contexts[context_depth - 1] : 0;
  return machine.device_count ? kSuccess : kNoDevice;
}

SIM_API int cudaSetDevice(int device) {
  UNCHECKED(contexts[(context_depth = std::max(context_depth, 1)) - 1] = device);
  return simulate(__func__, [&] {
    require_device(device);
    contexts[(context_depth = std::max(context_depth, 1)) - 1] = device;
    current_device();  // since CUDA 12 it creates the context
  });
}

SIM_API int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return simulate(__func__, [&] {
    require_device(device);
    const std::map<int, int> known = {{18 /* Integrated */, machine.jetson},
                                      {41 /* UnifiedAddressing */, 1},
                                      {75 /* ComputeCapabilityMajor */, 8},
                                      {83 /* ManagedMemory */, machine.has_managed},
                                      {89 /* ConcurrentManagedAccess */, !machine.jetson},
                                      {115 /* MemoryPoolsSupported */, machine.has_pools}};
    *value = known.count(attribute) ? known.at(attribute) : 0;
  });
}

// Only the name is filled in: the rest of the layout differs between versions.
SIM_API int cudaGetDeviceProperties(char* properties, int device) {
  return cuDeviceGetName(properties, 256, device);
}

SIM_API int cudaDeviceSynchronize() {
  UNCHECKED(void());
  return simulate(__func__, [] {
    const int device = current_device();
    respect_captures("cudaDeviceSynchronize", kCaptureUnsupported,
                     [&](const Stream& stream) { return stream.device == device; });
    machine.wait_for_device(device);
    for (Pool* pool : machine.pools) machine.trim(*pool, pool->threshold);
  });
}

SIM_API int cudaDeviceCanAccessPeer(int* possible, int device, int peer) {
  return simulate(__func__, [&] {
    require_device(device), require_device(peer);
    *possible = machine.has_peers && device != peer;
  });
}

SIM_API int cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return simulate(__func__, [&] {
    require_device(peer);
    if (!machine.has_peers || peer == current_device()) throw Refusal{kInvalidDevice};
    if (!machine.devices[current_device()].peers.insert(peer).second)
      throw Refusal{kPeerAlreadyEnabled};
  });
}

SIM_API int cudaMemGetInfo(size_t* available, size_t* total) {
  return simulate(__func__, [&] {
    *total = machine.capacity;
    *available = *total - std::min(*total, machine.devices[current_device()].used);
  });
}

SIM_API int cudaRuntimeGetVersion(int* version) {
  return *version = CUDA_MAJOR * 1000 + 90, kSuccess;
}
SIM_API int cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
SIM_API int cudaPeekAtLastError() { return last_error; }

SIM_API int cudaGetLastError() {
  const int error = last_error;
  last_error = kSuccess;
  return error;
}

SIM_API const char* cudaGetErrorName(int status) {
  switch (status) {
    case kSuccess: return "cudaSuccess";
    case kInvalidValue: return "cudaErrorInvalidValue";
    case kOutOfMemory: return "cudaErrorMemoryAllocation";
    case kNotInitialized: return "cudaErrorInitializationError";
    case kNoDevice: return "cudaErrorNoDevice";
    case kInvalidDevice: return "cudaErrorInvalidDevice";
    case kInvalidHandle: return "cudaErrorInvalidResourceHandle";
    case kNotSupported: return "cudaErrorNotSupported";
    default: return "cudaErrorUnknown";
  }
}

SIM_API const char* cudaGetErrorString(int status) { return cudaGetErrorName(status); }
