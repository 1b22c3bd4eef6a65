// Where slabs come from. To add a kind of memory, derive from Source in a file here, and extend
// `make_source`.
#pragma once

#include <memory>
#include <optional>

#include "cuda/calls.h"
#include "engine/block.h"

namespace holopool {

enum class SourceType { system, pinned, managed, device_malloc, device_pool };

struct SourceOptions {
  SourceType type = SourceType::system;
  bool portable = true, write_combined = false;  // pinned
  bool read_mostly = false;                      // managed
  std::optional<int> preferred_location;         // managed: a device, or -1 for the host
  bool addresses_only = false;                   // no memory behind them: for replaying a trace
};

class Source {
 public:
  virtual ~Source() = default;

  // Memory that any stream may use at once, aligned to 256, or 0 if there is not enough.
  virtual uintptr_t acquire(size_t size) = 0;
  // No work may be queued on it, unless the release waits: then any thread may call this, with
  // no lock. If it throws, the memory is still the caller's.
  virtual void release(uintptr_t address, size_t size) = 0;
  virtual cuda::MemoryInfo memory_info() = 0;

  // Makes the first touch as fast as the rest. False if the memory turns out not to be there.
  virtual bool make_resident(uintptr_t, size_t) { return true; }
  // For a source that remaps: give the device back what it holds beyond `size`.
  virtual void keep_only(size_t /* size */) {}
  virtual std::optional<size_t> driver_reserved() { return std::nullopt; }
  // The two addresses of write-combined memory can differ. `to_host` gives 0 for any other.
  virtual uintptr_t to_device(uintptr_t address) const { return address; }
  virtual uintptr_t to_host(uintptr_t /* address */) const { return 0; }
  virtual void grant_access(int /* peer */) {}
  // Lets go of its CUDA objects, once it has no memory out.
  virtual void close() noexcept {}
};

// Released memory stays with the source, which can hand it out again in any other shape.
constexpr bool remaps(SourceType type) { return type == SourceType::device_pool; }
// A release waits for all work on the device.
constexpr bool release_waits(SourceType type) {
  return type != SourceType::system && !remaps(type);
}
// Any whole pages of a slab can be released.
constexpr bool shrinks(SourceType type) { return type == SourceType::system; }

size_t page_size();
cuda::MemoryInfo system_memory_info(const std::string& root = "/");
std::unique_ptr<Source> make_source(const SourceOptions& options, int device);

}  // namespace holopool
