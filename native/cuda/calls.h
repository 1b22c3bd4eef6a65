// The one table through which all CUDA calls go. We must use the same libcudart as Holoscan, which
// may be CUDA 12's or 13's, and must build with no CUDA toolkit. So the table is filled at run
// time, and the few types and constants that we need are declared here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace holopool::cuda {

enum Status : int {
  kSuccess = 0,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNotReady = 600,
  kPeerAccessAlreadyEnabled = 704,
  kCaptureImplicit = 906,
};

inline void* const kLegacyStream = reinterpret_cast<void*>(1);
inline void* const kPerThreadStream = reinterpret_cast<void*>(2);
constexpr unsigned kStreamNonBlocking = 1, kEventDisableTiming = 2;
constexpr int kLocationDevice = 1, kLocationHost = 2, kCpuDeviceId = -1;

struct Location {
  int type, id;
};
struct PoolProperties {
  int allocation_type, handle_types;
  Location location;
  void* security_attributes;
  unsigned char reserved[64];
};
struct AccessDescription {
  Location location;
  int flags;
};

#define HOLOPOOL_RUNTIME_CALLS(X)                                                  \
  X(DeviceCanAccessPeer, int*, int, int)                                           \
  X(DeviceEnablePeerAccess, int, unsigned)                                         \
  X(DeviceGetAttribute, int*, int, int)                                            \
  X(DeviceSynchronize, void)                                                       \
  X(DriverGetVersion, int*)                                                        \
  X(EventCreateWithFlags, void**, unsigned)                                        \
  X(EventDestroy, void*)                                                           \
  X(EventQuery, void*)                                                             \
  X(EventRecord, void*, void*)                                                     \
  X(EventSynchronize, void*)                                                       \
  X(Free, void*)                                                                   \
  X(FreeAsync, void*, void*)                                                       \
  X(FreeHost, void*)                                                               \
  X(GetDevice, int*)                                                               \
  X(GetDeviceCount, int*)                                                          \
  X(GetLastError, void)                                                            \
  X(GraphRetainUserObject, void*, void*, unsigned, unsigned)                       \
  X(HostAlloc, void**, size_t, unsigned)                                           \
  X(HostGetDevicePointer, void**, void*, unsigned)                                 \
  X(LaunchHostFunc, void*, void (*)(void*), void*)                                 \
  X(Malloc, void**, size_t)                                                        \
  X(MallocFromPoolAsync, void**, size_t, void*, void*)                             \
  X(MallocManaged, void**, size_t, unsigned)                                       \
  X(MemGetInfo, size_t*, size_t*)                                                  \
  X(MemPoolCreate, void**, const PoolProperties*)                                  \
  X(MemPoolDestroy, void*)                                                         \
  X(MemPoolGetAttribute, void*, int, void*)                                        \
  X(MemPoolSetAccess, void*, const AccessDescription*, size_t)                     \
  X(MemPoolSetAttribute, void*, int, void*)                                        \
  X(MemPoolTrimTo, void*, size_t)                                                  \
  X(Memcpy2DAsync, void*, size_t, const void*, size_t, size_t, size_t, int, void*) \
  X(MemcpyAsync, void*, const void*, size_t, int, void*)                           \
  X(MemcpyPeerAsync, void*, int, const void*, int, size_t, void*)                  \
  X(MemsetAsync, void*, int, size_t, void*)                                        \
  X(RuntimeGetVersion, int*)                                                       \
  X(StreamBeginCapture, void*, int)                                                \
  X(StreamCreateWithFlags, void**, unsigned)                                       \
  X(StreamDestroy, void*)                                                          \
  X(StreamEndCapture, void*, void**)                                               \
  X(StreamGetFlags, void*, unsigned*)                                              \
  X(StreamGetId, void*, unsigned long long*)                                       \
  X(StreamIsCapturing, void*, int*)                                                \
  X(StreamSynchronize, void*)                                                      \
  X(StreamWaitEvent, void*, void*, unsigned)                                       \
  X(ThreadExchangeStreamCaptureMode, int*)                                         \
  X(UserObjectCreate, void**, void*, void (*)(void*), unsigned, unsigned)

struct Api {
#define X(name, ...) int (*name)(__VA_ARGS__);
  HOLOPOOL_RUNTIME_CALLS(X)
#undef X
};
extern Api api;
// CUDA 12's cudaStreamGetCaptureInfo_v2, or CUDA 13's cudaStreamGetCaptureInfo. We pass null for
// every argument in which they differ.
extern int (*get_capture_info)(void*, int*, unsigned long long*, void**, void*, void*, void*);

// Clears CUDA's last error after a failure, so that the next kernel launch is not blamed for it.
inline bool succeeded(int status) {
  if (status != kSuccess) api.GetLastError();
  return status == kSuccess;
}
[[noreturn, gnu::noinline]] void fail(int status, const char* call);
inline void check(int status, const char* call) {
  if (status != kSuccess) fail(status, call);
}
#define CUDA_CHECK(name, ...) \
  ::holopool::cuda::check(::holopool::cuda::api.name(__VA_ARGS__), "cuda" #name)

// Makes a device current, and restores the earlier context when it is destroyed. cudaSetDevice
// cannot do that: on a fresh thread, going back to device 0 would create a context there.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  ~OnDevice();

 private:
  bool pushed_ = false;
};

// As OnDevice, and also puts the thread in relaxed capture mode. Use it for calls that would
// otherwise invalidate a graph capture on another thread.
class Relaxed {
 public:
  explicit Relaxed(int device);
  Relaxed(const Relaxed&) = delete;
  ~Relaxed();

 private:
  OnDevice on_device_;
  int mode_;
};

struct MemoryInfo {
  size_t available = 0, total = 0;
};

void load(const std::string& library);
int driver_version();  // 0 if no driver is installed
int device_count();    // throws, with CUDA's reason, if there is no device
int current_device();  // the calling thread's
// True in a process that was forked after CUDA was first used. No CUDA call works there.
bool lost_to_fork();
// The devices that the process uses. To ask about any other would make a context there.
std::vector<int> devices_with_a_context();
bool is_integrated(int device);
bool has_memory_pools(int device);
// Whether the CPU may touch managed memory while the device is busy. If not, as on Jetson, it
// faults.
bool shares_managed_memory(int device);
int attribute(int which, int device);
std::string device_name(int device);
MemoryInfo memory_info(int device);
int stream_device(void* stream, int assumed);
void advise(void* address, size_t size, int advice, int device);
void prefetch(void* address, size_t size, int device, void* stream);
bool event_finished(void* event);

}  // namespace holopool::cuda
