#include "calls.h"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

#include "errors.h"

namespace holopool::cuda {

Api api;
decltype(get_capture_info) get_capture_info;

namespace {

constexpr int kMaxDevices = 64;

void* library = nullptr;
int runtime_version = 0;
std::atomic<int> devices{0};
std::atomic<bool> context_made{false}, forked{false};
std::array<std::atomic<void*>, kMaxDevices> contexts;
const char* (*error_name)(int);
int (*get_stream_device)(void*, int*);  // since CUDA 12.8

struct Driver {
  int (*DeviceGet)(int*, int);
  int (*DeviceGetName)(char*, int, int);
  int (*DevicePrimaryCtxRetain)(void**, int);
  int (*DevicePrimaryCtxGetState)(int, unsigned*, int*);
  int (*CtxGetCurrent)(void**);
  int (*CtxPushCurrent)(void*);
  int (*CtxPopCurrent)(void**);
} driver;

template <typename Function>
bool find(Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

template <typename Function>
void require(Function& function, const char* name) {
  if (!find(function, name))
    throw Error(Fault::cuda, std::string("libcudart has no ") + name + "; use CUDA 12 or 13");
}

template <typename Function>
void require_from_driver(Function& function, const char* name) {
  int (*by_version)(const char*, void**, unsigned, unsigned long long, int*);
  int (*unversioned)(const char*, void**, unsigned long long, int*);
  void* found = nullptr;
  if (find(by_version, "cudaGetDriverEntryPointByVersion")) {
    check(by_version(name, &found, 12000, 0, nullptr), "cudaGetDriverEntryPointByVersion");
  } else {
    require(unversioned, "cudaGetDriverEntryPoint");
    check(unversioned(name, &found, 0, nullptr), "cudaGetDriverEntryPoint");
  }
  if (!found) throw Error(Fault::cuda, std::string("the CUDA driver has no ") + name);
  function = reinterpret_cast<Function>(found);
}

int driver_device(int ordinal) {
  static std::mutex mutex;
  std::lock_guard guard(mutex);
  if (!driver.CtxPopCurrent) {
    require_from_driver(driver.DeviceGet, "cuDeviceGet");
    require_from_driver(driver.DeviceGetName, "cuDeviceGetName");
    require_from_driver(driver.DevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain");
    require_from_driver(driver.DevicePrimaryCtxGetState, "cuDevicePrimaryCtxGetState");
    require_from_driver(driver.CtxGetCurrent, "cuCtxGetCurrent");
    require_from_driver(driver.CtxPushCurrent, "cuCtxPushCurrent");
    require_from_driver(driver.CtxPopCurrent, "cuCtxPopCurrent");
  }
  int device = 0;
  check(driver.DeviceGet(&device, ordinal), "cuDeviceGet");
  return device;
}

// The context is never released, since buffers may outlive everything else.
[[gnu::noinline]] void* retain_primary_context(int ordinal) {
  if (ordinal < 0 || ordinal >= kMaxDevices)
    throw Error(Fault::cuda, "there is no CUDA device " + std::to_string(ordinal));
  void* context = nullptr;
  const int device = driver_device(ordinal);
  check(driver.DevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
  context_made = true;
  contexts[ordinal].store(context, std::memory_order_release);
  return context;
}

void* primary_context(int ordinal) {
  void* const context =
      unsigned(ordinal) < kMaxDevices ? contexts[ordinal].load(std::memory_order_acquire) : nullptr;
  return context ? context : retain_primary_context(ordinal);
}

Location location_of(int device) {
  return device == kCpuDeviceId ? Location{kLocationHost, 0} : Location{kLocationDevice, device};
}

const char* const kForkAdvice =
    "CUDA cannot be used in a process forked after CUDA was first used. Fork earlier, or use "
    "multiprocessing's 'spawn' start method";

}  // namespace

void load(const std::string& name) {
  if (library) return;
  library = dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!library) throw Error(Fault::cuda, dlerror());
#define X(call, ...) require(api.call, "cuda" #call);
  HOLOPOOL_RUNTIME_CALLS(X)
#undef X
  require(error_name, "cudaGetErrorName");
  find(get_stream_device, "cudaStreamGetDevice");
  if (!find(get_capture_info, "cudaStreamGetCaptureInfo_v2"))
    require(get_capture_info, "cudaStreamGetCaptureInfo");
  pthread_atfork(nullptr, nullptr, [] { forked = context_made.load(); });
}

void fail(int status, const char* call) {
  api.GetLastError();
  std::string message = std::string(call) + " failed with " + error_name(status);
  if (status == kNotInitialized) message += std::string(". ") + kForkAdvice;
  throw Error(Fault::cuda, message);
}

OnDevice::OnDevice(int device) {
  if (lost_to_fork()) throw Error(Fault::cuda, kForkAdvice);
  void *wanted = primary_context(device), *current = nullptr;
  check(driver.CtxGetCurrent(&current), "cuCtxGetCurrent");
  if (current == wanted) return;
  check(driver.CtxPushCurrent(wanted), "cuCtxPushCurrent");
  pushed_ = true;
}

OnDevice::~OnDevice() {
  void* popped;
  if (pushed_) driver.CtxPopCurrent(&popped);
}

Relaxed::Relaxed(int device) : on_device_(device), mode_(2 /* cudaStreamCaptureModeRelaxed */) {
  CUDA_CHECK(ThreadExchangeStreamCaptureMode, &mode_);
}

Relaxed::~Relaxed() { succeeded(api.ThreadExchangeStreamCaptureMode(&mode_)); }

int driver_version() {
  int version = 0;
  if (error_name) succeeded(api.DriverGetVersion(&version));
  return version;
}

int device_count() {
  if (!error_name) throw Error(Fault::cuda, "libcudart 12 or 13 was not found");
  if (lost_to_fork()) return devices;
  int count = 0;
  CUDA_CHECK(GetDeviceCount, &count);
  CUDA_CHECK(RuntimeGetVersion, &runtime_version);
  return devices = count;
}

int current_device() {
  int device = 0;
  if (devices.load(std::memory_order_relaxed) > 1 && !lost_to_fork())
    CUDA_CHECK(GetDevice, &device);
  return device;
}

int attribute(int which, int device) {
  int value = 0;
  CUDA_CHECK(DeviceGetAttribute, &value, which, device);
  return value;
}

bool lost_to_fork() { return forked.load(std::memory_order_relaxed); }

std::vector<int> devices_with_a_context() {
  std::vector<int> found;
  for (int ordinal = 0; ordinal < devices && !lost_to_fork(); ++ordinal) {
    const int device = driver_device(ordinal);
    unsigned flags = 0;
    int is_active = 0;
    check(driver.DevicePrimaryCtxGetState(device, &flags, &is_active),
          "cuDevicePrimaryCtxGetState");
    if (is_active) found.push_back(ordinal);
  }
  return found;
}

bool is_integrated(int device) { return attribute(18 /* cudaDevAttrIntegrated */, device); }

bool has_memory_pools(int device) {
  if (lost_to_fork()) throw Error(Fault::cuda, kForkAdvice);
  return attribute(115 /* cudaDevAttrMemoryPoolsSupported */, device);
}

bool shares_managed_memory(int device) {
  return attribute(89 /* cudaDevAttrConcurrentManagedAccess */, device);
}

std::string device_name(int ordinal) {
  const int device = driver_device(ordinal);
  char name[256] = {};
  check(driver.DeviceGetName(name, sizeof name - 1, device), "cuDeviceGetName");
  return name;
}

MemoryInfo memory_info(int device) {
  Relaxed relaxed(device);
  MemoryInfo info;
  CUDA_CHECK(MemGetInfo, &info.available, &info.total);
  return info;
}

int stream_device(void* stream, int assumed) {
  if (devices.load(std::memory_order_relaxed) > 1 && get_stream_device)
    check(get_stream_device(stream, &assumed), "cudaStreamGetDevice");
  return assumed;
}

// CUDA 13 kept the names of these two calls and changed their arguments.
void advise(void* address, size_t size, int advice, int device) {
  int (*v12)(const void*, size_t, int, int);
  int (*v13)(const void*, size_t, int, Location);
  require(v12, "cudaMemAdvise");
  require(v13, "cudaMemAdvise");
  check(runtime_version >= 13000 ? v13(address, size, advice, location_of(device))
                                 : v12(address, size, advice, device),
        "cudaMemAdvise");
}

void prefetch(void* address, size_t size, int device, void* stream) {
  int (*v12)(const void*, size_t, int, void*);
  int (*v13)(const void*, size_t, Location, unsigned, void*);
  require(v12, "cudaMemPrefetchAsync");
  require(v13, "cudaMemPrefetchAsync");
  check(runtime_version >= 13000 ? v13(address, size, location_of(device), 0, stream)
                                 : v12(address, size, device, stream),
        "cudaMemPrefetchAsync");
}

bool event_finished(void* event) {
  const int status = api.EventQuery(event);
  if (status != kNotReady) check(status, "cudaEventQuery");
  // The last error is not cleared: "not ready" does not set it, and it may be the app's.
  return status == kSuccess;
}

}  // namespace holopool::cuda
