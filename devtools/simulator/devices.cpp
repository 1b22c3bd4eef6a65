// Devices, contexts and errors.
#include <cstring>

#include "call.h"

using namespace sim;

namespace {

constexpr int kComputeCapability = 8, kMultiprocessors = 4;

// cudaDeviceProp. CUDA 13 dropped several fields, which moved those after them.
struct DeviceProperties {
  char name[256] = {}, identifiers[32] = {};
  size_t total_memory = 0, shared_memory_per_block = kDefaultSharedMemory;
  int registers_per_block = 65536, warp_size = 32;
  size_t max_pitch = INT32_MAX;
  int max_threads_per_block = kMaxThreadsInBlock;
  int max_block[3] = {kMaxThreadsInBlock, kMaxThreadsInBlock, kMaxBlockDepth};
  int max_grid[3] = {INT32_MAX, kMaxGridHeight, kMaxGridHeight};
  size_t constant_memory = 65536;
  int major = kComputeCapability, minor = 0;
  size_t texture_alignment = 512, texture_pitch_alignment = 32;
#if CUDA_MAJOR < 13
  int overlaps_copies = 1, multiprocessors = kMultiprocessors, has_kernel_timeout = 0;
#else
  int multiprocessors = kMultiprocessors;
#endif
  int integrated = 0, can_map_host_memory = 1;
  char rest[CUDA_MAJOR < 13 ? 628 : 612] = {};
};
static_assert(sizeof(DeviceProperties) == (CUDA_MAJOR < 13 ? 1032 : 1008));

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

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return simulate(__func__, [&] {
    require_device(device);
    *flags = 0;
    *is_active = machine.devices[device].has_context;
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
  OFFER(cuDevicePrimaryCtxGetState);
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
    const std::map<int, int> known = {{1 /* MaxThreadsPerBlock */, kMaxThreadsInBlock},
                                      {2 /* MaxBlockDimX */, kMaxThreadsInBlock},
                                      {3 /* MaxBlockDimY */, kMaxThreadsInBlock},
                                      {4 /* MaxBlockDimZ */, kMaxBlockDepth},
                                      {5 /* MaxGridDimX */, INT32_MAX},
                                      {6 /* MaxGridDimY */, kMaxGridHeight},
                                      {7 /* MaxGridDimZ */, kMaxGridHeight},
                                      {8 /* MaxSharedMemoryPerBlock */, kDefaultSharedMemory},
                                      {10 /* WarpSize */, 32},
                                      {16 /* MultiProcessorCount */, kMultiprocessors},
                                      {18 /* Integrated */, machine.jetson},
                                      {41 /* UnifiedAddressing */, 1},
                                      {75 /* ComputeCapabilityMajor */, kComputeCapability},
                                      {83 /* ManagedMemory */, machine.has_managed},
                                      {89 /* ConcurrentManagedAccess */, !machine.jetson},
                                      {97 /* MaxSharedMemoryPerBlockOptin */, kMaxSharedMemory},
                                      {115 /* MemoryPoolsSupported */, machine.has_pools}};
    *value = known.count(attribute) ? known.at(attribute) : 0;
  });
}

SIM_API int cudaGetDeviceProperties(DeviceProperties* properties, int device) {
  return simulate(__func__, [&] {
    require_device(device);
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "Simulated GPU %d", device);
    properties->total_memory = machine.capacity;
    properties->integrated = machine.jetson;
  });
}

SIM_API int cudaGetDeviceProperties_v2(DeviceProperties* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}

SIM_API int cudaDeviceSynchronize() {
  UNCHECKED(void());
  return simulate(__func__, [] {
    const int device = current_device();
    respect_captures("cudaDeviceSynchronize", kCaptureUnsupported,
                     [&](const Stream& stream) { return stream.device == device; });
    machine.wait_for_device(device);
    require_no_kernel_failure();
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
// It is counted, since on a real machine it starts the driver.
SIM_API int cudaDriverGetVersion(int* version) {
  return simulate(__func__, [&] { cudaRuntimeGetVersion(version); });
}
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
    case 35: return "cudaErrorInsufficientDriver";
    case kNoDevice: return "cudaErrorNoDevice";
    case kInvalidDevice: return "cudaErrorInvalidDevice";
    case kInvalidHandle: return "cudaErrorInvalidResourceHandle";
    case kInvalidDeviceFunction: return "cudaErrorInvalidDeviceFunction";
    case kInvalidImage: return "cudaErrorInvalidKernelImage";
    case kNotFound: return "cudaErrorSymbolNotFound";
    case kNotReady: return "cudaErrorNotReady";
    case kIllegalAddress: return "cudaErrorIllegalAddress";
    case kLaunchFailure: return "cudaErrorLaunchFailure";
    case kCaptureUnsupported: return "cudaErrorStreamCaptureUnsupported";
    case kCaptureInvalidated: return "cudaErrorStreamCaptureInvalidated";
    case kCaptureUnjoined: return "cudaErrorStreamCaptureUnjoined";
    case kCaptureIsolation: return "cudaErrorStreamCaptureIsolation";
    case kCaptureImplicit: return "cudaErrorStreamCaptureImplicit";
    case kNotSupported: return "cudaErrorNotSupported";
    default: return "cudaErrorUnknown";
  }
}

SIM_API const char* cudaGetErrorString(int status) {
  static thread_local std::string text;
  std::lock_guard guard(machine.mutex);
  if (!status || status != machine.kernel_failure) return cudaGetErrorName(status);
  return (text = machine.kernel_failure_text).c_str();
}
