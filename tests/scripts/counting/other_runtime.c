/* The allocator of another CUDA version, which shares nothing with the simulator. */
#include <stdlib.h>

static int malloc_count, free_count;

int mallocs(void) { return malloc_count; }
int frees(void) { return free_count; }

int cudaGetDevice(int* device) { return *device = 0; }
int cudaMalloc(void** memory, size_t size) {
  ++malloc_count;
  *memory = malloc(size);
  return 0;
}
int cudaFree(void* memory) {
  ++free_count;
  free(memory);
  return 0;
}

#define UNSUPPORTED(name) \
  int name(void) { return 801; }
UNSUPPORTED(cudaMallocHost)
UNSUPPORTED(cudaHostAlloc)
UNSUPPORTED(cudaMallocManaged)
UNSUPPORTED(cudaMallocPitch)
UNSUPPORTED(cudaMalloc3D)
UNSUPPORTED(cudaMallocAsync)
UNSUPPORTED(cudaFreeAsync)
UNSUPPORTED(cudaFreeHost)
UNSUPPORTED(cudaStreamCreateWithFlags)
UNSUPPORTED(cudaStreamDestroy)
