// Calls CUDA through its import table, as an operator's C++ library does.
#include <unistd.h>

#include <cstddef>
#include <mutex>

struct PitchedPointer {
  void* memory;
  size_t pitch, width, height;
};
struct Volume {
  size_t width, height, depth;
};

extern "C" {
int cudaMalloc(void**, size_t), cudaMallocHost(void**, size_t);
int cudaHostAlloc(void**, size_t, unsigned), cudaMallocManaged(void**, size_t, unsigned);
int cudaMallocPitch(void**, size_t*, size_t, size_t), cudaMalloc3D(PitchedPointer*, Volume);
int cudaMallocAsync(void**, size_t, void*), cudaFreeAsync(void*, void*);
int cudaFree(void*), cudaFreeHost(void*);
int cudaStreamCreateWithFlags(void**, unsigned), cudaStreamDestroy(void*);
}

namespace {

// Each gives null on a failure.
template <typename Call>
void* made_by(Call call) {
  void* made = nullptr;
  return call(&made) ? nullptr : made;
}

// As a C++ operator does, it makes a stream in its constructor.
struct Reader {
  Reader() { cudaStreamCreateWithFlags(&stream, 1); }
  virtual ~Reader() { cudaStreamDestroy(stream); }
  void* stream = nullptr;
};

std::mutex own_lock;

}  // namespace

extern "C" {

void* device(size_t size) {
  return made_by([&](void** made) { return cudaMalloc(made, size); });
}
void* pinned(size_t size) {
  return made_by([&](void** made) { return cudaMallocHost(made, size); });
}
void* portable(size_t size) {
  return made_by([&](void** made) { return cudaHostAlloc(made, size, 1); });
}
void* managed(size_t size) {
  return made_by([&](void** made) { return cudaMallocManaged(made, size, 1); });
}
void* in_stream_order(size_t size) {
  return made_by([&](void** made) { return cudaMallocAsync(made, size, nullptr); });
}
// In rows of 1,024 bytes, which need no padding.
void* pitched(size_t size) {
  size_t pitch = 0;
  return made_by([&](void** made) { return cudaMallocPitch(made, &pitch, 1024, size / 1024); });
}
void* volume(size_t size) {
  PitchedPointer made{};
  return cudaMalloc3D(&made, {1024, 4, size / 4096}) ? nullptr : made.memory;
}
void* non_blocking_stream(size_t) {
  return made_by([&](void** made) { return cudaStreamCreateWithFlags(made, 1); });
}
// It holds the library's own lock for a while first, which `wait_for_the_lock` then waits for.
void* stream_under_a_lock(size_t) {
  const std::lock_guard guard(own_lock);
  usleep(200'000);
  return non_blocking_stream(0);
}
void wait_for_the_lock() { const std::lock_guard guard(own_lock); }
void* reader(size_t) { return new Reader; }
void* stream_of(Reader* reader) { return reader->stream; }

int free_device(void* memory) { return cudaFree(memory); }
int free_pinned(void* memory) { return cudaFreeHost(memory); }
int free_in_stream_order(void* memory) { return cudaFreeAsync(memory, nullptr); }
int destroy_stream(void* stream) { return cudaStreamDestroy(stream); }
int destroy_reader(Reader* reader) {
  delete reader;
  return 0;
}
}
