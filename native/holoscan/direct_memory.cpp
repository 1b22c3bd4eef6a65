// Counts the memory that C++ code takes straight from a shared CUDA runtime, under the operator
// that is running. engine/counting/estimates.h covers code that has a runtime of its own.
#include "cuda/calls.h"
#include "cuda_imports.h"
#include "engine/counting/counted_memory.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::gxf {
namespace {

// A CUDA memory pool reserves device memory in large steps, and keeps what is freed. Its idle
// memory counts as the device's rest.
void note_use_of_a_pool(int device, int64_t bytes) {
  constexpr size_t kStep = 32 << 20;
  footprint::add_uncertainty(device, std::abs(bytes) + kStep);
  footprint::take_from_the_rest(device, bytes);
}

// `size_of` is called after the allocation, since CUDA chooses a pitch.
template <typename Call, typename SizeOf>
int count_direct(const Original& original, Kind kind, void** memory, Call call, SizeOf size_of,
                 bool is_from_a_pool = false) {
  const footprint::DeviceCall device_call;
  const int status = call();
  if (status == cuda::kOutOfMemory) incidents::request_failed(0, kind);
  if (status != cuda::kSuccess || !*memory) return status;
  int device = 0;
  if (original.get_device) original.get_device(&device);
  const size_t size = size_of();
  if (is_from_a_pool) note_use_of_a_pool(device, size);
  CountedAllocation allocation{uintptr_t(*memory), size, size, kind, device};
  allocation.is_from_a_cuda_pool = is_from_a_pool;
  CountedMemory::of(Counted::cuda).allocated(allocation);
  return status;
}

template <Kind kind, bool is_from_a_pool, typename... Rest>
int allocate_direct(const Original& original, void** memory, size_t size, Rest... rest) {
  const auto call = [&] { return original(memory, size, rest...); };
  return count_direct(original, kind, memory, call, [&] { return size; }, is_from_a_pool);
}

int allocate_pitched(const Original& original, void** memory, size_t* pitch, size_t width,
                     size_t height) {
  const auto call = [&] { return original(memory, pitch, width, height); };
  return count_direct(original, Kind::device, memory, call, [&] { return *pitch * height; });
}

struct PitchedPointer {
  void* memory;
  size_t pitch, width, height;
};
struct Volume {
  size_t width, height, depth;
};

int allocate_volume(const Original& original, PitchedPointer* pointer, Volume volume) {
  const auto call = [&] { return original(pointer, volume); };
  const auto size_of = [&] { return pointer->pitch * volume.height * volume.depth; };
  return count_direct(original, Kind::device, &pointer->memory, call, size_of);
}

// Only cudaFreeAsync has a further argument, and only it does not wait for the device.
template <Kind usual_kind, typename... Stream>
int free_direct(const Original& original, void* memory, Stream... stream) {
  if (!memory) return original(memory, stream...);
  CountedMemory& counted = CountedMemory::of(Counted::cuda);
  uint32_t serial = 0;
  const std::optional<CountedAllocation> known = counted.at(uintptr_t(memory), &serial);
  const footprint::DeviceCall device_call;
  const int status = original(memory, stream...);
  if (status != cuda::kSuccess) return status;
  constexpr bool waits = sizeof...(stream) == 0;
  if (known) counted.freed(uintptr_t(memory), serial);
  if (known && !waits) note_use_of_a_pool(known->device, -int64_t(known->size));
  if (waits && ticking && ticking->computing())
    counted.note_device_wait(known ? known->kind : usual_kind);
  return status;
}

// PyTorch's and CuPy's memory is counted from their own books.
bool is_not_counted_elsewhere(const Importer& importer) {
  return !importer.is_pytorch && !importer.is_cupy;
}

}  // namespace

// The frees come first, so that no allocation is counted whose free we could miss.
std::vector<CudaHook> memory_hooks() {
  constexpr auto free_async = free_direct<Kind::device, void*>;
  constexpr auto allocate_async = allocate_direct<Kind::device, true, void*>;
  constexpr auto allocate_from_pool = allocate_direct<Kind::device, true, void*, void*>;
  const auto applies = is_not_counted_elsewhere;
  return {
      hook<free_direct<Kind::device>>("cudaFree", applies),
      hook<free_direct<Kind::pinned>>("cudaFreeHost", applies),
      hook<free_async>("cudaFreeAsync", applies),
      hook<free_async>("cudaFreeAsync_ptsz", applies),
      hook<allocate_direct<Kind::device, false>>("cudaMalloc", applies),
      hook<allocate_direct<Kind::managed, false, unsigned>>("cudaMallocManaged", applies),
      hook<allocate_direct<Kind::pinned, false>>("cudaMallocHost", applies),
      hook<allocate_direct<Kind::pinned, false, unsigned>>("cudaHostAlloc", applies),
      hook<allocate_pitched>("cudaMallocPitch", applies),
      hook<allocate_volume>("cudaMalloc3D", applies),
      hook<allocate_async>("cudaMallocAsync", applies),
      hook<allocate_async>("cudaMallocAsync_ptsz", applies),
      hook<allocate_from_pool>("cudaMallocFromPoolAsync", applies),
      hook<allocate_from_pool>("cudaMallocFromPoolAsync_ptsz", applies),
  };
}

}  // namespace holopool::gxf
