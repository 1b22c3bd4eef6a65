// Device memory from a private CUDA memory pool, whose release does not wait for the device. The
// source has a stream that carries nothing but these allocations and frees, so waiting for that
// stream never waits for the app's work.
//
// The driver reserves in steps, and keeps every step that an allocation lies in. So the pool is
// made with a max size, as the stock class's is, and ours is one step above the cap.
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
      for (void* pool : pools_) cuda::succeeded(cuda::api.MemPoolDestroy(pool));
      cuda::succeeded(cuda::api.StreamDestroy(stream_));
    } catch (const Error&) {  // CUDA is gone, at exit or after a fork, and so is the pool
    }
    pool_ = stream_ = nullptr;
    open_ = false;
    pools_.clear();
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
    for (void* pool : pools_) CUDA_CHECK(MemPoolTrimTo, pool, pool == pool_ ? size : 0);
    report_reserve(*driver_reserved());
  }

  std::optional<size_t> driver_reserved() override {
    if (pools_.empty()) return 0;
    cuda::Relaxed relaxed(device_);
    uint64_t size = 0;
    cuda::check(ask_for_reserve(size), "cudaMemPoolGetAttribute");
    return size;
  }

  // A pool's max size cannot change, so later slabs come from a new pool.
  void raise_cap_to(size_t cap) override {
    if (cap <= cap_) return;
    cap_ = cap;
    pool_ = nullptr;
    open_ = false;
  }

  bool is_too_full_for(size_t size) override {
    return max_size_ && reported_ + size > max_size_ && memory_info().available >= size + kStep;
  }

  void grant_access(int peer) override {
    if (std::count(peers_.begin(), peers_.end(), peer)) return;
    cuda::Relaxed relaxed(device_);
    open();
    for (void* pool : pools_) set_access(pool, peer);
    peers_.push_back(peer);
  }

 private:
  static constexpr size_t kStep = 32 << 20;

  static void set_access(void* pool, int peer) {
    const cuda::AccessDescription access{{cuda::kLocationDevice, peer}, 3 /* ProtReadWrite */};
    CUDA_CHECK(MemPoolSetAccess, pool, &access, 1);
  }

  // It leaves `size` as it was, if it fails.
  int ask_for_reserve(uint64_t& size) {
    uint64_t sum = 0;
    for (void* pool : pools_) {
      uint64_t reserved = 0;
      if (const int status =
              cuda::api.MemPoolGetAttribute(pool, 5 /* ReservedMemCurrent */, &reserved))
        return status;
      sum += reserved;
    }
    size = sum;
    return cuda::kSuccess;
  }

  // The driver reserves in large steps, and all of that is ours.
  void report_reserve(size_t size) {
    if (size != reported_) report_to_footprint(Kind::device, device_, size - reported_);
    reported_ = size;
  }

  void open() {
    if (open_) return;
    if (!stream_) CUDA_CHECK(StreamCreateWithFlags, &stream_, cuda::kStreamNonBlocking);
    if (!pool_) {
      max_size_ = cap_ < memory_info().total ? (cap_ / kStep + 1) * kStep : 0;
      const cuda::PoolProperties properties{1 /* Pinned */, 0, {cuda::kLocationDevice, device_}, {},
                                            max_size_,      {}};
      CUDA_CHECK(MemPoolCreate, &pool_, &properties);
      pools_.push_back(pool_);
    }
    for (const int peer : peers_) set_access(pool_, peer);
    // CUDA would apply its own threshold at every synchronise, even in mid-run. It is turned off,
    // since the heap's threshold acts only on idle memory.
    uint64_t never = UINT64_MAX;
    CUDA_CHECK(MemPoolSetAttribute, pool_, 4 /* ReleaseThreshold */, &never);
    open_ = true;
  }

  void *pool_ = nullptr, *stream_ = nullptr;
  std::vector<void*> pools_;  // that one, and any that had a lower max size
  bool open_ = false, has_unfinished_frees_ = false;
  size_t cap_ = options_.cap, max_size_ = 0, reported_ = 0;
  std::vector<int> peers_;
};

}  // namespace holopool
