// The kinds of memory, and the size constants that every part of the engine shares.
#pragma once

#include <cstddef>
#include <cstdint>

namespace holopool {

// The values are Holoscan's storage types.
enum class Kind : uint8_t { pinned, device, system, managed };
constexpr size_t kKinds = 4;

constexpr size_t kAlignment = 256;  // sizes are counted in these steps
constexpr size_t kTextureAlignment = 512;
constexpr size_t kUnlimited = size_t{1} << 62;  // also the largest request, so sums cannot wrap

constexpr size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

}  // namespace holopool
