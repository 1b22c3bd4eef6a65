// Kernels in the styles that people write by hand. test_raw_kernels.py launches them.
#include <cuda_fp16.h>

__constant__ float weights[3];
__device__ unsigned launches = 5;

__device__ __noinline__ int collatz_steps(long long n) {
  return n == 1 ? 0 : 1 + collatz_steps(n % 2 ? 3 * n + 1 : n / 2);
}

extern "C" {

__global__ void transpose(const float* in, float* out, int rows, int columns) {
  __shared__ float tile[16][17];
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  if (x < columns && y < rows) tile[threadIdx.y][threadIdx.x] = in[y * columns + x];
  __syncthreads();
  x = blockIdx.y * 16 + threadIdx.x, y = blockIdx.x * 16 + threadIdx.y;
  if (x < rows && y < columns) out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}

__global__ void sum_by_shuffles(const int* in, int* total) {
  int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (int by = 16; by; by /= 2) value += __shfl_down_sync(__activemask(), value, by);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

// The old way, which counts on a warp's lanes moving in step.
__global__ void sum_in_lockstep(const int* in, int* total) {
  extern __shared__ int parts[];
  const int at = threadIdx.x;
  parts[at] = in[blockIdx.x * 64 + at];
  __syncthreads();
  volatile int* shared = parts;
  if (at < 32)
    for (int by = 32; by; by /= 2) shared[at] += shared[at + by];
  if (at == 0) atomicAdd(total, shared[0]);
}

__global__ void count_odd(const int* in, int* total) {
  const int is_odd = in[blockIdx.x * blockDim.x + threadIdx.x] & 1;
  const int in_warp = __popc(__ballot_sync(~0u, is_odd)), in_block = __syncthreads_count(is_odd);
  if (threadIdx.x % 32 == 0) atomicAdd(total, in_warp);
  if (threadIdx.x == 0) atomicAdd(total, 1000 * in_block);
}

__global__ void collatz(int* steps) { steps[threadIdx.x] = collatz_steps(threadIdx.x + 1); }

__global__ void weigh(float* out) {
  out[threadIdx.x] = weights[threadIdx.x % 3];
  if (threadIdx.x == 0) ++launches;
}

__global__ void square_pairs(__half2* pairs) {
  pairs[threadIdx.x] = __hmul2(pairs[threadIdx.x], pairs[threadIdx.x]);
}

__global__ void round_each_way(const double* in, float* out) {
  const int at = threadIdx.x;
  out[4 * at] = __double2float_rd(in[at]);
  out[4 * at + 1] = __double2float_ru(in[at]);
  out[4 * at + 2] = __half2float(__double2half(in[at]));
  out[4 * at + 3] = __double2int_rz(in[at]);
}

__global__ void greet(int number) { printf("%s %03d: %.1f%%\n", "frame", number, 2.5f); }

__global__ void write_at(char* memory, long long offset) { *(int*)(memory + offset) = 1; }

__global__ void write_shared_at(char* memory, long long offset) {
  extern __shared__ char bytes[];
  bytes[offset] = 1;
  __syncthreads();
  memory[0] = bytes[0];
}

__global__ void read_local_at(char* memory, long long offset) {
  volatile char own[16];
  for (int at = 0; at < 16; ++at) own[at] = memory[at];
  memory[0] = own[offset];
}

__global__ void spin(volatile char* memory, long long offset) {
  while (!memory[offset]) {
  }
}

__global__ void check(char* memory, long long offset) { assert(memory[offset]); }

__global__ void read_the_clock(char* memory, long long offset) { memory[offset] = clock64(); }

__global__ void use_a_rare_modifier(float* memory, long long offset) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(*(int*)memory) : "f"(memory[offset]));
}
}
