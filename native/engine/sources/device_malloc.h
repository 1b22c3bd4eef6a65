// Device memory from cudaMalloc, on which IPC and RDMA work.
#pragma once

#include "cuda_source.h"

namespace holopool {

class DeviceMallocSource : public CudaSource {
 public:
  using CudaSource::CudaSource;
  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    void* address = nullptr;
    const int status = cuda::api.Malloc(&address, size);
    return allocated(status, address, "cudaMalloc");
  }
};

}  // namespace holopool
