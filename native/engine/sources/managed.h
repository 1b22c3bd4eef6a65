// Managed memory from cudaMallocManaged. The configured advice is given once for each slab, so that
// it costs a request nothing.
#pragma once

#include "cuda_source.h"

namespace holopool {

class ManagedSource : public CudaSource {
 public:
  using CudaSource::CudaSource;
  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    void* address = nullptr;
    const int status = cuda::api.MallocManaged(&address, size, 1 /* cudaMemAttachGlobal */);
    if (!allocated(status, address, "cudaMallocManaged")) return 0;
    try {
      advise(address, size);
    } catch (const Error&) {
      cuda::succeeded(cuda::api.Free(address));
      throw;
    }
    report_to_footprint(Kind::managed, device_, size);
    return reinterpret_cast<uintptr_t>(address);
  }

 private:
  void advise(void* address, size_t size) const {
    if (!options_.read_mostly && !options_.preferred_location) return;
    if (!cuda::shares_managed_memory(device_)) return;  // such a device takes no advice
    if (options_.read_mostly) cuda::advise(address, size, 1 /* SetReadMostly */, device_);
    const std::optional<int> place = options_.preferred_location;
    if (place && (*place == cuda::kCpuDeviceId || cuda::shares_managed_memory(*place)))
      cuda::advise(address, size, 3 /* SetPreferredLocation */, *place);
  }
};

}  // namespace holopool
