// Page-locked host memory from cudaHostAlloc. Write-combined memory can have another address on the
// device, so its source also keeps a map between the two.
#pragma once

#include <mutex>

#include "cuda_source.h"
#include "engine/erase_where.h"

namespace holopool {

class PinnedSource : public CudaSource {
 public:
  using CudaSource::CudaSource;
  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    const unsigned flags = (options_.portable ? 1u : 0u) | (options_.write_combined ? 4u : 0u);
    void* address = nullptr;
    const int status = cuda::api.HostAlloc(&address, size, flags);
    if (status == cuda::kSuccess) report_to_footprint(Kind::pinned, device_, size);
    return allocated(status, address, "cudaHostAlloc");
  }
  void release(uintptr_t address, size_t size) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(FreeHost, pointer(address));
    report_to_footprint(Kind::pinned, device_, -int64_t(size));
  }
  cuda::MemoryInfo memory_info() override { return system_memory_info(); }
};

class WriteCombinedSource final : public PinnedSource {
 public:
  using PinnedSource::PinnedSource;

  uintptr_t acquire(size_t size) override {
    const uintptr_t address = PinnedSource::acquire(size);
    if (!address) return 0;
    cuda::Relaxed relaxed(device_);
    void* on_device = nullptr;
    const int status = cuda::api.HostGetDevicePointer(&on_device, pointer(address), 0);
    if (status != cuda::kSuccess) {
      cuda::api.FreeHost(pointer(address));
      report_to_footprint(Kind::pinned, device_, -int64_t(size));
    }
    cuda::check(status, "cudaHostGetDevicePointer");
    std::lock_guard guard(mutex_);
    mappings_.push_back({address, reinterpret_cast<uintptr_t>(on_device), size});
    return address;
  }

  void release(uintptr_t address, size_t size) override {
    {
      std::lock_guard guard(mutex_);
      const auto ends = [&](const Mapping& each) { return each.host == address; };
      erase_where(mappings_, ends);
    }
    PinnedSource::release(address, size);
  }

  uintptr_t to_device(uintptr_t address) const override {
    return translate(address, &Mapping::host, &Mapping::device);
  }
  uintptr_t to_host(uintptr_t address) const override {
    return translate(address, &Mapping::device, &Mapping::host);
  }

 private:
  struct Mapping {
    uintptr_t host, device;
    size_t size;
  };

  uintptr_t translate(uintptr_t address, uintptr_t Mapping::* from, uintptr_t Mapping::* to) const {
    std::lock_guard guard(mutex_);
    for (const Mapping& each : mappings_)
      if (address - each.*from < each.size) return address - each.*from + each.*to;
    return 0;
  }

  mutable std::mutex mutex_;
  std::vector<Mapping> mappings_;
};

}  // namespace holopool
