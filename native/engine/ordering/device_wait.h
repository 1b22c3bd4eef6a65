// We wait for a whole device by freeing a scratch block, since cudaDeviceSynchronize would
// invalidate other threads' graph captures. But CUDA says only that cudaFree *may* wait, so we test
// that it does before we rely on it.
#pragma once

namespace holopool {

// The first call for each device runs the test, which takes a few milliseconds.
bool free_waits_for_device(int device);

}  // namespace holopool
