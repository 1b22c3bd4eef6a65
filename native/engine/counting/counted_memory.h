// Memory that something else allocates, and that we only count: CuPy's and NumPy's arrays, and what
// operators take straight from CUDA.
//
// Hooks report each allocation and free by its address. This class keeps a charge for each in a
// ledger of its own, so the figures, the holders and the trace are the same as a heap's. Any thread
// may call it, with or without the GIL. A forked child starts from nothing.
#pragma once

#include <map>
#include <optional>

#include "engine/fit/snapshot.h"
#include "engine/ledger/footprint.h"
#include "engine/ledger/ledger.h"
#include "engine/request.h"

namespace holopool {

class Heap;

// Whose memory it is. Each has one CountedMemory.
enum class Counted { numpy, cupy, cupy_pinned, cuda, cuda_estimate };
constexpr size_t kCountedCount = 5;

struct CountedAllocation {
  uintptr_t address;
  size_t size, requested;  // with and without the allocator's rounding
  Kind kind;
  int device = 0;
  // Whether it comes out of a cache, whose growth is reported apart. If not, it was taken from CUDA
  // or the OS just now, and its free gives it back.
  bool is_from_a_cache = false;
  uint32_t partition = 0;  // for the trace: allocations can share memory only if this is the same
  uint32_t requester = running_operator;
  bool is_from_a_cuda_pool = false;
};

class CountedMemory {
 public:
  static CountedMemory& of(Counted whose);
  explicit CountedMemory(std::optional<footprint::Part> part);

  // Returns a number that tells this allocation from later ones at its address.
  uint32_t allocated(const CountedAllocation& allocation) noexcept;
  // With a serial, it does nothing if the address has a later allocation by now.
  void freed(uintptr_t address, std::optional<uint32_t> serial = {}) noexcept;
  std::optional<CountedAllocation> at(uintptr_t address, uint32_t* serial = nullptr);
  // Keeps a dropped array live under another address, so that its own can be used again.
  void keep_for_a_graph(uintptr_t from, uintptr_t to);
  // False means that nothing is counted at this address. It is quick, and takes no lock.
  bool may_have(uintptr_t address) const {
    return live_by_hash_[hash_of(address)].load(std::memory_order_relaxed);
  }

  void cache_changed(Kind kind, int device, int64_t bytes) noexcept;
  // For a cache that is a heap of ours: its reserve then counts as this memory's.
  void set_cache(std::shared_ptr<Heap> heap);
  // Returns true if the heap has grown while the other allocator may be keeping much that is idle.
  bool heap_changed() noexcept;
  // Whether that heap keeps so much idle, beside so much memory from elsewhere, that the two
  // together are well over the most that has been in use.
  bool heap_is_in_the_way() const { return heap_is_in_the_way_.load(std::memory_order_relaxed); }
  void note_device_wait(Kind kind);  // in a free that the running operator made

  // Counts the allocation around this address under the running operator. Returns the allocation's
  // own address, or 0 if there is none.
  uintptr_t add_hold(uintptr_t address, uint64_t number);
  void end_hold(uintptr_t address, uint64_t number);

  // Judges each holder's growth as if no array had been kept for a graph.
  void leave_graphs_out_of_growth();

  void trace_as(uint16_t number);
  bool is_tracing() const { return is_tracing_.load(std::memory_order_relaxed); }
  Snapshot snapshot();

 private:
  // An app may keep a million small arrays, so this is kept small.
  struct Entry : Charge {
    Kind kind;
    int8_t device;
    bool is_from_a_cache;
    bool is_for_a_graph = false;
  };
  using Entries = std::map<uintptr_t, Entry>;
  static constexpr size_t kHashBits = 12;
  static size_t hash_of(uintptr_t address) {
    return (address * 0x9E3779B97F4A7C15ull) >> (64 - kHashBits);
  }

  Account& account_of(Kind kind) { return *ledger_.accounts()[size_t(kind)]; }
  void remove(Entries::iterator entry);
  void note_memory_taken(const CountedAllocation& allocation);
  void judge_the_heap();
  size_t tolerated_waste();
  void reserve(Kind kind, int device, int64_t bytes);
  void reserve_in_the_ledger(Kind kind, int64_t bytes);

  const std::optional<footprint::Part> part_;  // none if the footprint hears of it another way
  Lock lock_;
  Ledger ledger_;
  Entries entries_;
  std::array<std::atomic<uint32_t>, 1 << kHashBits> live_by_hash_{};
  std::atomic<bool> is_tracing_{false};
  Gauge cached_in_ticks_;
  std::shared_ptr<Heap> heap_;
  size_t reserved_by_the_heap_ = 0;
  std::array<size_t, kKinds> most_outside_the_heap_{};
  Gauge from_elsewhere_;  // its peak is reset whenever `heap_changed` returns true
  std::atomic<bool> heap_is_in_the_way_{false};
};

}  // namespace holopool
