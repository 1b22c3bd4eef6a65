#include "source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <string>
#include <vector>

#include "errors.h"

namespace holopool {
namespace {

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

uintptr_t allocated(int status, void* address, const char* call) {
  if (status != cuda::kOutOfMemory) cuda::check(status, call);
  return cuda::succeeded(status) ? reinterpret_cast<uintptr_t>(address) : 0;
}

class SystemSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return 0;
    if (size >= kHugePagesFrom) madvise(address, size, MADV_HUGEPAGE);
    return reinterpret_cast<uintptr_t>(address);
  }
  void release(uintptr_t address, size_t size) override { munmap(pointer(address), size); }
  cuda::MemoryInfo memory_info() override { return system_memory_info(); }

  bool make_resident(uintptr_t address, size_t size) override {
    // Touching more than there is would get the process killed, with no error to report.
    if (size > memory_info().available) return false;
    for (size_t offset = 0; offset < size; offset += page_size())
      *static_cast<volatile char*>(pointer(address + offset)) = 0;
    return true;
  }

 private:
  static constexpr size_t kHugePagesFrom = 4 << 20;
};

class CudaSource : public Source {
 public:
  CudaSource(const SourceOptions& options, int device) : options_(options), device_(device) {}
  void release(uintptr_t address, size_t) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(Free, pointer(address));
  }
  cuda::MemoryInfo memory_info() override { return cuda::memory_info(device_); }

 protected:
  const SourceOptions options_;
  const int device_;
};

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

class PinnedSource : public CudaSource {
 public:
  using CudaSource::CudaSource;
  uintptr_t acquire(size_t size) override {
    cuda::Relaxed relaxed(device_);
    const unsigned flags = (options_.portable ? 1u : 0u) | (options_.write_combined ? 4u : 0u);
    void* address = nullptr;
    const int status = cuda::api.HostAlloc(&address, size, flags);
    return allocated(status, address, "cudaHostAlloc");
  }
  void release(uintptr_t address, size_t) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(FreeHost, pointer(address));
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
    if (status != cuda::kSuccess) cuda::api.FreeHost(pointer(address));
    cuda::check(status, "cudaHostGetDevicePointer");
    std::lock_guard guard(mutex_);
    mappings_.push_back({address, reinterpret_cast<uintptr_t>(on_device), size});
    return address;
  }

  void release(uintptr_t address, size_t size) override {
    {
      std::lock_guard guard(mutex_);
      const auto ends = [&](const Mapping& each) { return each.host == address; };
      mappings_.erase(std::remove_if(mappings_.begin(), mappings_.end(), ends), mappings_.end());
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
    return reinterpret_cast<uintptr_t>(address);
  }

 private:
  void advise(void* address, size_t size) const {
    if (!options_.read_mostly && !options_.preferred_location) return;
    if (!cuda::shares_managed_memory(device_)) return;  // such devices take no advice either
    if (options_.read_mostly) cuda::advise(address, size, 1 /* SetReadMostly */, device_);
    const std::optional<int> place = options_.preferred_location;
    if (place && (*place == cuda::kCpuDeviceId || cuda::shares_managed_memory(*place)))
      cuda::advise(address, size, 3 /* SetPreferredLocation */, *place);
  }
};

// A private CUDA memory pool. Its stream carries nothing but these allocations and frees, so
// waiting for it never waits for the app's work.
class DevicePoolSource final : public CudaSource {
 public:
  using CudaSource::CudaSource;

  ~DevicePoolSource() override { close(); }

  void close() noexcept override {
    if (!stream_) return;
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
    void* address = nullptr;
    int status = cuda::api.MallocFromPoolAsync(&address, size, pool_, stream_);
    if (status == cuda::kOutOfMemory) {  // it can succeed once our earlier frees have finished
      cuda::api.GetLastError();
      CUDA_CHECK(StreamSynchronize, stream_);
      status = cuda::api.MallocFromPoolAsync(&address, size, pool_, stream_);
    }
    if (!allocated(status, address, "cudaMallocFromPoolAsync")) return 0;
    status = cuda::api.StreamSynchronize(stream_);  // step: new memory
    if (status != cuda::kSuccess) cuda::api.FreeAsync(address, stream_);
    cuda::check(status, "cudaStreamSynchronize");
    return reinterpret_cast<uintptr_t>(address);
  }

  void release(uintptr_t address, size_t) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(FreeAsync, pointer(address), stream_);
  }

  void keep_only(size_t size) override {
    cuda::Relaxed relaxed(device_);
    CUDA_CHECK(StreamSynchronize, stream_);
    CUDA_CHECK(MemPoolTrimTo, pool_, size);
  }

  std::optional<size_t> driver_reserved() override {
    if (!pool_) return 0;
    cuda::Relaxed relaxed(device_);
    uint64_t size = 0;
    CUDA_CHECK(MemPoolGetAttribute, pool_, 5 /* ReservedMemCurrent */, &size);
    return size;
  }

  void grant_access(int peer) override {
    if (std::count(peers_.begin(), peers_.end(), peer)) return;
    cuda::Relaxed relaxed(device_);
    open();
    const cuda::AccessDescription access{{cuda::kLocationDevice, peer}, 3 /* ProtReadWrite */};
    CUDA_CHECK(MemPoolSetAccess, pool_, &access, 1);
    peers_.push_back(peer);
  }

 private:
  void open() {
    if (open_) return;
    if (!stream_) CUDA_CHECK(StreamCreateWithFlags, &stream_, cuda::kStreamNonBlocking);
    const cuda::PoolProperties properties{
        1 /* Pinned */, 0, {cuda::kLocationDevice, device_}, {}, {}};
    if (!pool_) CUDA_CHECK(MemPoolCreate, &pool_, &properties);
    // CUDA applies its threshold at every synchronise, mid-run too. Ours acts only on idle memory.
    uint64_t never = UINT64_MAX;
    CUDA_CHECK(MemPoolSetAttribute, pool_, 4 /* ReleaseThreshold */, &never);
    open_ = true;
  }

  void *pool_ = nullptr, *stream_ = nullptr;
  bool open_ = false;
  std::vector<int> peers_;
};

class AddressSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    const uintptr_t address = next_;
    next_ += round_up(size, page_size());
    return address;
  }
  void release(uintptr_t, size_t) override {}
  cuda::MemoryInfo memory_info() override { return {kUnlimited, kUnlimited}; }

 private:
  uintptr_t next_ = uintptr_t{1} << 63;  // no real address is this high
};

}  // namespace

size_t page_size() {
  static const size_t size = sysconf(_SC_PAGESIZE);
  return size;
}

cuda::MemoryInfo system_memory_info() {
  cuda::MemoryInfo info{sysconf(_SC_AVPHYS_PAGES) * page_size(),
                        sysconf(_SC_PHYS_PAGES) * page_size()};
  std::ifstream file("/proc/meminfo");  // unlike sysconf, it counts the page cache as available
  for (std::string line; std::getline(file, line);)
    if (line.rfind("MemAvailable:", 0) == 0) info.available = std::stoull(line.substr(13)) << 10;
  return info;
}

std::unique_ptr<Source> make_source(const SourceOptions& options, int device) {
  if (options.addresses_only) return std::make_unique<AddressSource>();
  switch (options.type) {
    case SourceType::pinned:
      if (options.write_combined) return std::make_unique<WriteCombinedSource>(options, device);
      return std::make_unique<PinnedSource>(options, device);
    case SourceType::managed: return std::make_unique<ManagedSource>(options, device);
    case SourceType::device_malloc: return std::make_unique<DeviceMallocSource>(options, device);
    case SourceType::device_pool: return std::make_unique<DevicePoolSource>(options, device);
    case SourceType::system: break;
  }
  return std::make_unique<SystemSource>();
}

}  // namespace holopool
