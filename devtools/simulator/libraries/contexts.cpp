// The part of libcuda that Holoscan 5 calls, beyond driver.cpp, on top of the simulated runtime.
#include <dlfcn.h>

#include <cstdint>
#include <string>
#include <vector>

#include "../launch.h"

extern "C" int cuCtxGetCurrent(intptr_t*), cudaGetDevice(int*), cudaSetDevice(int), cudaGetDeviceCount(int*), cudaStreamGetDevice(void*, int*),
    cudaStreamDestroy(void*), cudaStreamQuery(void*), cudaStreamSynchronize(void*),
    cudaStreamIsCapturing(void*, int*), cudaStreamCreateWithFlags(void**, unsigned),
    cudaDeviceGetAttribute(int*, int, int);

namespace {

constexpr int kNotFound = 500;
thread_local std::vector<int> pushed;

}  // namespace

SIM_API int cuInit() { return 0; }
SIM_API int cuGetExportTable() { return kNotFound; }  // NVRTC asks, for its cache
SIM_API int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
SIM_API int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }
SIM_API int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

SIM_API int cuDevicePrimaryCtxRetain(intptr_t* context, int device) {
  return *context = device + 1, 0;
}
SIM_API int cuDevicePrimaryCtxRelease_v2() { return 0; }
SIM_API int cuCtxGetId(intptr_t context, uint64_t* id) { return *id = context, 0; }
SIM_API int cuCtxGetDevice(int* device) { return cudaGetDevice(device); }
SIM_API int cuCtxSetCurrent(intptr_t context) { return context ? cudaSetDevice(context - 1) : 0; }
SIM_API int cuCtxPushCurrent_v2(intptr_t context) {
  cudaGetDevice(&pushed.emplace_back());
  return cuCtxSetCurrent(context);
}
SIM_API int cuCtxPopCurrent_v2(intptr_t* context) {
  if (context) cuCtxGetCurrent(context);
  const int earlier = pushed.back();
  return pushed.pop_back(), cudaSetDevice(earlier);
}

SIM_API int cuStreamGetCtx(void* stream, intptr_t* context) {
  int device = 0;
  const int status = cudaStreamGetDevice(stream, &device);
  return *context = device + 1, status;
}
SIM_API int cuStreamCreateWithPriority(void** stream, unsigned flags) {
  return cudaStreamCreateWithFlags(stream, flags);
}
SIM_API int cuStreamDestroy_v2(void* stream) { return cudaStreamDestroy(stream); }
SIM_API int cuStreamQuery(void* stream) { return cudaStreamQuery(stream); }
SIM_API int cuStreamSynchronize(void* stream) { return cudaStreamSynchronize(stream); }
SIM_API int cuStreamIsCapturing(void* stream, int* status) {
  return cudaStreamIsCapturing(stream, status);
}

SIM_API int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* found) {
  void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  if (found) *found = !*function;
  return *function ? 0 : kNotFound;
}
