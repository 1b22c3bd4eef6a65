// All the memory of one allocator, and the engine's main entry point.
//
// Finding a block, deciding when it is safe to reuse, and counting it are separate jobs, done in
// fit/, ordering/ and ledger/. A heap puts those parts (parts.h) under one lock and calls them in
// order. allocate.cpp and free.cpp follow a block through those steps, and heap.cpp has the rest.
// docs/engine.md is the guide.
//
// Any thread may call a heap, with or without the GIL.
#pragma once

#include <atomic>

#include "parts.h"
#include "recent_frees.h"

namespace holopool {

class Heap final : private DeferredWork, public std::enable_shared_from_this<Heap> {
 public:
  // The heap's parts, with its lock held for as long as this object exists.
  struct Locked {
    HeapParts* operator->() const { return &parts; }
    HeapLock lock;
    HeapParts& parts;
  };
  Locked locked() { return {HeapLock(mutex_), parts_}; }

  static std::shared_ptr<Heap> create(const HeapConfig& config);
  // A heap that `all` does not list. Its owner must keep it idle across a fork.
  static std::unique_ptr<Heap> create_hidden(const HeapConfig& config);
  // Every heap that may have memory.
  static std::vector<std::shared_ptr<Heap>> all();
  ~Heap();

  // Allocating, in allocate.cpp. A request that cannot be served throws Exhausted.
  Allocation allocate(const Request& request);
  Allocation allocate_nothing(std::optional<Kind> kind);   // for a request of zero bytes
  size_t add_reservation(const Reservation& reservation);  // returns the reservation's number
  void fill_reservation(size_t number);
  void cancel_reservation(size_t number);

  // Freeing, in free.cpp.
  void free(uintptr_t address, const StreamArgument& stream, Lease lease,
            bool wait_for_device = false);
  // For a library that frees addresses of any origin. Returns false if this heap did not give it.
  bool free_if_its_own(uintptr_t address);
  // A block is live until its last owner and its last export have gone. A reset ends the owners.
  void add_owner(const Allocation& allocation);
  void drop_owner(const Allocation& allocation) noexcept;
  void add_export(const Allocation& allocation, bool unknown_readers);
  void drop_export(Block& block) noexcept;
  void require_current(const Allocation& allocation) const;  // throws if a reset has ended it
  void release_blocks_of_ended_graphs() noexcept;
  void reset();

  // Questions, and the heap's own life, in heap.cpp.
  bool is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks);
  // Whether there is surely room for all of these at once, as soon as pending work has finished.
  bool has_room_for(Kind kind, const std::vector<size_t>& sizes);
  bool has_shared_room_for(const std::vector<size_t>& sizes);
  // The size that the live block at this address was asked for with, or 0 if there is none.
  size_t size_at(uintptr_t address);
  void configure(const HeapConfig& config);
  // Takes only the caps and block sizes from the config, and so works on a heap that is in use.
  void limit_as(const HeapConfig& config);
  void trace_as(uint16_t number);
  void start();
  void stop();
  size_t trim(bool to_nothing);  // returns the bytes given back
  void trim_without_waiting();
  void close();
  void abandon() noexcept;

  // These need no lock.
  uint64_t generation() const { return generation_; }  // each reset begins a new one
  bool closed() const { return parts_.lifecycle.phase() == Phase::closed; }
  bool uses_cuda() const { return parts_.config.cuda; }
  bool is_inspected() const { return parts_.config.inspector != nullptr; }
  int device() const { return parts_.subheaps.device(); }

 private:
  friend class HeapRegistry;
  explicit Heap(std::shared_ptr<SharedCap> shared);
  void choose_full_path();

  [[gnu::noinline]] Allocation allocate_in_full(const Request& request);
  Allocation allocation_of(Block& block) const;
  [[gnu::noinline]] void place(Allocation& allocation, HeapLock& lock);

  [[gnu::noinline]] bool free_in_full(uintptr_t address, const StreamArgument& stream, Lease lease,
                                      bool wait_for_device, HeapLock& lock);
  [[gnu::noinline]] void finish_deferred(HeapLock& lock) noexcept override;
  [[gnu::noinline]] void retire(Block& block, HeapLock& lock) noexcept;
  void return_to_subheap(Block& block, HeapLock& lock) noexcept;
  Block& block_of(const Allocation& allocation);
  void end_leases(HeapLock& lock);

  const std::shared_ptr<SharedCap> shared_;
  HeapMutex own_mutex_;
  HeapMutex& mutex_;  // the shared cap's, if there is one
  RecentFrees recent_;
  HeapParts parts_;
  Listener full_path_;  // listed while a setting needs every request to take the full path
  std::atomic<uint64_t> generation_{0};
};

}  // namespace holopool
