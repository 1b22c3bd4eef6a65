// We wait for a whole device by freeing a scratch block, since cudaDeviceSynchronize would
// invalidate other threads' graph captures. But CUDA says only that cudaFree *may* wait.
#pragma once

namespace holopool {

// Tests that on this machine, the first time for each device. That takes a few milliseconds.
bool free_waits_for_device(int device);

}  // namespace holopool
