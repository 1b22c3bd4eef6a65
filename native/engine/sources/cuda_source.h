// What the sources of CUDA memory share. They make their calls in relaxed capture mode, so that
// growing a subheap does not invalidate another thread's graph capture.
#pragma once

#include "errors.h"
#include "source.h"

namespace holopool {

inline void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

// Returns 0 if the call ran out of memory, and throws for any other error.
inline uintptr_t allocated(int status, void* address, const char* call) {
  if (status != cuda::kOutOfMemory) cuda::check(status, call);
  return cuda::succeeded(status) ? reinterpret_cast<uintptr_t>(address) : 0;
}

class CudaSource : public Source {
 public:
  CudaSource(const SourceOptions& options, int device) : options_(options), device_(device) {}
  void release(uintptr_t address, size_t size) override {
    cuda::Relaxed relaxed(device_);
    const footprint::DeviceCall call;
    CUDA_CHECK(Free, pointer(address));
    const Kind kind = options_.type == SourceType::managed ? Kind::managed : Kind::device;
    report_to_footprint(kind, device_, -int64_t(size));
  }
  cuda::MemoryInfo memory_info() override { return cuda::memory_info(device_); }

 protected:
  const SourceOptions options_;
  const int device_;
};

}  // namespace holopool
