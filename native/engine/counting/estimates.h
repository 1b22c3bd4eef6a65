// Estimates the device memory that an operator takes where no hook can see it, as TensorRT does
// through a CUDA runtime of its own.
//
// We measure each device's free memory around an operator's start, its stop and its first ticks,
// and subtract what the footprint accounts for. The remainder counts under that operator, if it was
// the only one running between two measurements. If several were, it counts under no name. Free
// memory belongs to the whole device, so another process can disturb the figure.
#pragma once

#include <atomic>
#include <cstddef>

namespace holopool {

class Operator;

namespace estimates {

// Ticks are measured only while this is set.
inline std::atomic<bool> are_on{false};
// The bytes on a device in caches that do not report to the footprint, such as PyTorch's. It may
// take the GIL.
inline size_t (*unreported_caches)(int device) = [](int) { return size_t{0}; };

void tick_begins(const Operator& op) noexcept;
void tick_ends(const Operator& op) noexcept;

// Updates the footprint's `rest` for each device that is in use.
void measure_devices() noexcept;
// For the start of a run. What earlier operators took may since have been freed unseen.
void forget() noexcept;

}  // namespace estimates
}  // namespace holopool
