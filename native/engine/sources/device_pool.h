// Device memory from a private CUDA memory pool, whose release does not wait for the device. The
// source has a stream that carries nothing but these allocations and frees, so waiting for that
// stream never waits for the app's work.
#pragma once

#include <algorithm>

#include "cuda_source.h"

namespace holopool {

class DevicePoolSource final : public CudaSource {
 public:
  using CudaSource::CudaSource;

  ~DevicePoolSource() override { close(); }

  void close() noexcept override {
    if (!stream_) return;
    const footprint::DeviceCall call;
    report_reserve(0);
    try {
      cuda::Relaxed relaxed(device_);
      if (pool_) cuda::succeeded(cuda::api.MemPoolDestroy(pool_));
      cuda::succeeded(cuda::api.StreamDestroy(stream_));
    } catch (const Error&) {  // CUDA is gone, at exit or after a fork, and so is the pool
    }
    pool_ = stream_ = nullptr;
    open_ = false;
    peers_.clear();
  }

  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    open();
    const footprint::DeviceCall call;
    void* address = nullptr;
    // The driver may keep the memory of our earlier frees apart, until it has seen them finish.
    if (has_unfinished_frees_) CUDA_CHECK(StreamSynchronize, stream_);
    has_unfinished_frees_ = false;
    int status = cuda::api.MallocFromPoolAsync(&address, size, pool_, stream_);
    if (!allocated(status, address, "cudaMallocFromPoolAsync")) return 0;
    status = cuda::api.StreamSynchronize(stream_);  // step: new memory
    uint64_t reserved = reported_;
    const int asked = status ? status : ask_for_reserve(reserved);
    report_reserve(reserved);
    if (asked != cuda::kSuccess) cuda::api.FreeAsync(address, stream_);
    cuda::check(status, "cudaStreamSynchronize");
    cuda::check(asked, "cudaMemPoolGetAttribute");
    return reinterpret_cast<uintptr_t>(address);
  }

  void release(uintptr_t address, size_t) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(FreeAsync, pointer(address), stream_);
    has_unfinished_frees_ = true;
  }

  void keep_only(size_t size) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(StreamSynchronize, stream_);
    const footprint::DeviceCall call;
    CUDA_CHECK(MemPoolTrimTo, pool_, size);
    report_reserve(*driver_reserved());
  }

  std::optional<size_t> driver_reserved() override {
    if (!pool_) return 0;
    cuda::Relaxed relaxed(device_);
    uint64_t size = 0;
    cuda::check(ask_for_reserve(size), "cudaMemPoolGetAttribute");
    return size;
  }

  size_t last_known_reserve() const override { return reported_; }

  void grant_access(int peer) override {
    if (std::count(peers_.begin(), peers_.end(), peer)) return;
    cuda::Relaxed relaxed(device_);
    open();
    const cuda::AccessDescription access{{cuda::kLocationDevice, peer}, 3 /* ProtReadWrite */};
    CUDA_CHECK(MemPoolSetAccess, pool_, &access, 1);
    peers_.push_back(peer);
  }

 private:
  int ask_for_reserve(uint64_t& size) {
    return cuda::api.MemPoolGetAttribute(pool_, 5 /* ReservedMemCurrent */, &size);
  }

  // The driver reserves in large steps, and all of that is ours.
  void report_reserve(size_t size) {
    if (size != reported_) report_to_footprint(Kind::device, device_, size - reported_);
    reported_ = size;
  }

  void open() {
    if (open_) return;
    if (!stream_) CUDA_CHECK(StreamCreateWithFlags, &stream_, cuda::kStreamNonBlocking);
    const cuda::PoolProperties properties{
        1 /* Pinned */, 0, {cuda::kLocationDevice, device_}, {}, {}};
    if (!pool_) CUDA_CHECK(MemPoolCreate, &pool_, &properties);
    // CUDA would apply its own threshold at every synchronise, even in mid-run. It is turned off,
    // since the heap's threshold acts only on idle memory.
    uint64_t never = UINT64_MAX;
    CUDA_CHECK(MemPoolSetAttribute, pool_, 4 /* ReleaseThreshold */, &never);
    open_ = true;
  }

  void *pool_ = nullptr, *stream_ = nullptr;
  bool open_ = false, has_unfinished_frees_ = false;
  size_t reported_ = 0;
  std::vector<int> peers_;
};

}  // namespace holopool
