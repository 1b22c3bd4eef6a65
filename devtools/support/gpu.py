"""A real GPU behind the simulator's interface. Races are provoked by a slow kernel."""

import ctypes

import cupy

from holopool._cudart import loaded_path
from simulator.runtime import STALL_SECONDS, Runtime, handle_of

# It ends by itself, since some CUDA calls wait for every kernel. The timer counts nanoseconds.
_SPIN = """
__device__ long long now() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
extern "C" __global__ void spin(volatile int* released, long long most_nanoseconds) {
  for (long long start = now(); !*released && now() - start < most_nanoseconds;) {}
}"""


class Gpu(Runtime):
    name = "gpu"

    def __init__(self):
        super().__init__(ctypes.CDLL(loaded_path("libcudart.so")))
        self._spin = cupy.RawKernel(_SPIN, "spin")
        self._spin.compile()
        self._memory = cupy.cuda.alloc_pinned_memory(4096)
        self._flags = (ctypes.c_int * 1024).from_address(self._memory.ptr)
        self._stalls = 0
        self.stall(0)()  # the first launch loads the kernel, which waits for the device
        self.synchronize()

    def finish(self):
        self._flags[:] = [1] * len(self._flags)
        self.synchronize()

    def stall(self, stream):
        index, self._stalls = self._stalls, self._stalls + 1
        self._flags[index] = 0
        arguments = (cupy.uint64(self._memory.ptr + 4 * index), cupy.int64(STALL_SECONDS * 10**9))
        with cupy.cuda.ExternalStream(handle_of(stream).value or 0):
            self._spin((1,), (1,), arguments)
        return lambda: self._flags.__setitem__(index, 1)
