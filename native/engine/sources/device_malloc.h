// Device memory from cudaMalloc. Unlike memory from a CUDA memory pool, it works with IPC and RDMA,
// but its release waits for the whole device.
#pragma once

#include "cuda_source.h"

namespace holopool {

class DeviceMallocSource : public CudaSource {
 public:
  using CudaSource::CudaSource;
  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    const footprint::DeviceCall call;
    void* address = nullptr;
    const int status = cuda::api.Malloc(&address, size);
    if (status == cuda::kSuccess) report_to_footprint(Kind::device, device_, size);
    return allocated(status, address, "cudaMalloc");
  }
};

}  // namespace holopool
