// Where slabs come from. Each kind of memory has its own calls to allocate and release it, and a
// Source hides those from the rest of the engine. The three predicates at the end give the
// differences that a subheap must know. docs/engine.md says how to add a source.
#pragma once

#include <memory>
#include <optional>

#include "cuda/calls.h"
#include "engine/block.h"
#include "engine/ledger/footprint.h"

namespace holopool {

enum class SourceType { system, pinned, managed, device_malloc, device_pool };

struct SourceOptions {
  SourceType type = SourceType::system;
  bool portable = true, write_combined = false;  // pinned
  bool read_mostly = false;                      // managed
  std::optional<int> preferred_location;         // managed: a device, or -1 for the host
  bool addresses_only = false;  // for replay and the sanitizer: there is no memory behind them
};

class Source {
 public:
  virtual ~Source() = default;

  // Returns memory that any stream may use at once, aligned to 256 bytes, or 0 if there is not
  // enough.
  virtual uintptr_t acquire(size_t size) = 0;
  // If `release_waits`, the memory may still have work queued on it, and any thread may call this
  // with no lock. Otherwise its work must have finished. If this throws, the memory is still the
  // caller's.
  virtual void release(uintptr_t address, size_t size) = 0;
  virtual cuda::MemoryInfo memory_info() = 0;

  // Makes the first access as fast as later ones. Returns false if the memory turns out not to be
  // there.
  virtual bool make_resident(uintptr_t, size_t) { return true; }
  // For a source that remaps: gives the device back what the source holds beyond `size`.
  virtual void keep_only(size_t /* size */) {}
  virtual std::optional<size_t> driver_reserved() { return std::nullopt; }
  // The same as of the last call that changed it, or 0. This one asks CUDA nothing.
  virtual size_t last_known_reserve() const { return 0; }
  // The host's and the device's address of write-combined memory can differ. `to_host` returns 0
  // for any other memory.
  virtual uintptr_t to_device(uintptr_t address) const { return address; }
  virtual uintptr_t to_host(uintptr_t /* address */) const { return 0; }
  virtual void grant_access(int /* peer */) {}
  // Destroys the source's CUDA objects. Call it once all memory has been released.
  virtual void close() noexcept {}
};

// Each source reports what it has really taken from CUDA or the OS, or has given back.
inline void report_to_footprint(Kind kind, int device, int64_t bytes) {
  footprint::add(footprint::Part::pools, kind, device, bytes);
}

// Released memory stays with the source, which can hand it out again in any other shape.
constexpr bool remaps(SourceType type) { return type == SourceType::device_pool; }
// A release waits for all work on the device.
constexpr bool release_waits(SourceType type) {
  return type != SourceType::system && !remaps(type);
}
// Any whole pages of a slab can be released.
constexpr bool shrinks(SourceType type) { return type == SourceType::system; }

// While it is set, this thread's new slabs of system memory do not ask for huge pages.
inline thread_local bool avoids_huge_pages = false;

size_t page_size();
cuda::MemoryInfo system_memory_info(const std::string& root = "/");
std::unique_ptr<Source> make_source(const SourceOptions& options, int device);

}  // namespace holopool
