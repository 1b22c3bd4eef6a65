// All the memory of one allocator. It puts the engine's parts under one lock, and takes a block
// through its life (heap.cpp) and itself through its own (heap_life.cpp). heap_releases.cpp has the
// waits for blocks that the framework frees late, heap_inspected.cpp what an inspector adds,
// heap_graphs.cpp what CUDA graphs add, and heap_recent.cpp the short cut for temporaries.
// Any thread may call it, with or without the GIL.
#pragma once

#include <atomic>

#include "engine/ledger/observers.h"
#include "engine/ordering/graphs.h"
#include "engine/ordering/streams_in_use.h"
#include "engine/pipeline/tick_needs.h"
#include "reservations.h"
#include "waiting.h"

namespace holopool {

enum class Phase {
  unstarted,
  running,    // it keeps its initial sizes
  stopped,    // its run has ended, so it keeps nothing that is not live. A request restarts it
  abandoned,  // the same for good, since its owner has gone
  closed,     // the same, and it refuses requests
};

class Heap final : private DeferredWork, public std::enable_shared_from_this<Heap> {
 public:
  struct Parts {
    HeapConfig config;  // changes only while no block is out
    SubheapSet subheaps{config};
    StreamsInUse streams;
    Reservations reservations;
    Sleepers sleepers;
    PressureWatch pressure;
    Tracer tracer;
    TickNeeds tick_needs;
    // Called with no lock, once for each request that waits for the GPU past `wait_timeout`.
    std::function<void(const Exhausted&)> on_long_wait;
    size_t cpp_blocks = 0;
    std::vector<Block*> parked;  // dropped by the app, and in use by a graph
    bool parked_was_awaited = false;
  };
  struct Locked {
    Parts* operator->() const { return &parts; }
    HeapLock lock;
    Parts& parts;
  };
  Locked locked() { return {HeapLock(mutex_), parts_}; }

  static std::shared_ptr<Heap> create(const HeapConfig& config);
  // One that `all` does not list. Its owner must keep it idle across a fork.
  static std::unique_ptr<Heap> create_hidden(const HeapConfig& config);
  static std::vector<std::shared_ptr<Heap>> all();  // that may have memory
  ~Heap();

  Allocation allocate(const Request& request);
  Allocation allocate_nothing(std::optional<Kind> kind);
  void fill_reservation(size_t number);  // throws Exhausted
  bool is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks);
  // Whether there is surely room for all of these at once, as soon as pending work has finished.
  bool has_room_for(Kind kind, const std::vector<size_t>& sizes);
  bool has_shared_room_for(const std::vector<size_t>& sizes);
  void cancel_reservation(size_t number);
  void free(uintptr_t address, const StreamArgument& stream, Lease lease,
            bool wait_for_device = false);
  // The size that it was asked for with, or 0 if it is no live block's address.
  size_t size_at(uintptr_t address);
  // As `free`, for a library. False if it is not this heap's.
  bool free_if_its_own(uintptr_t address);
  // A block is live until its last owner and its last export have gone. A reset ends the owners.
  void add_owner(const Allocation& allocation);
  void drop_owner(const Allocation& allocation) noexcept;
  void add_export(const Allocation& allocation, bool unknown_readers);
  void drop_export(Block& block) noexcept;
  void require_current(const Allocation& allocation) const;

  void release_blocks_of_graphs() noexcept;  // of those that have gone
  // Raises the fences that it cannot do without. Returns whether a live block names the stream.
  bool prepare_for_capture(void* stream);
  void raise_fences_put_off();

  void configure(const HeapConfig& config);
  // Takes on the caps and block sizes of a config that is otherwise its own. It may be in use.
  void limit_as(const HeapConfig& config);
  void start();
  void stop();
  size_t trim(bool to_nothing);
  void trim_without_waiting();
  void reset();
  void close();
  void abandon() noexcept;

  // These need no lock.
  uint64_t generation() const { return generation_; }
  bool closed() const { return phase_ == Phase::closed; }
  bool uses_cuda() const { return parts_.config.cuda; }
  bool is_inspected() const { return parts_.config.inspector != nullptr; }
  int device() const { return parts_.subheaps.device(); }

 private:
  explicit Heap(std::shared_ptr<SharedCap> shared)
      : shared_(std::move(shared)), mutex_(shared_ ? shared_->lock : own_mutex_) {}
  Phase phase() const { return phase_.load(std::memory_order_relaxed); }
  void require_open() const;
  Block& block_of(const Allocation& allocation);

  Block* take_recent(const Request& request);
  bool defer_free(uintptr_t address, Lease lease);
  [[gnu::noinline]] bool defer_first_free(Block& block);
  [[gnu::noinline]] void finish(HeapLock& lock) noexcept override;

  [[gnu::noinline]] Allocation allocate_in_full(const Request& request);
  [[gnu::noinline]] bool free_in_full(uintptr_t address, const StreamArgument& stream, Lease lease,
                                      bool wait_for_device, HeapLock& lock);
  [[gnu::noinline]] void refuse_free(uintptr_t address);
  void prepare(Subheap& subheap, int64_t time, HeapLock& lock);
  [[gnu::noinline]] void raise_cap_or_refuse(Subheap& subheap, size_t size);
  uint32_t claim_reservation(Subheap& subheap, size_t size, bool last_resort, HeapLock& lock);
  [[gnu::noinline]] Block& take_or_wait(Subheap& subheap, Need& need, WaitPolicy policy,
                                        HeapLock& lock, Shortage shortage);
  [[gnu::noinline]] Block* take_late_release(Subheap& subheap, Need& need, WaitPolicy policy,
                                             HeapLock& lock, Shortage& shortage);
  bool await_late_releases(const Subheap& subheap, int64_t timeout, bool polling, HeapLock& lock);
  template <typename Question>
  bool once_released(std::optional<Kind> kind, Question question);
  void hand_out(Block& block, const Request& request, uint32_t holder, int64_t time);
  void end_lease(Block& block, const StreamArgument& stream, bool wait_for_device, HeapLock& lock);
  [[gnu::noinline]] void retire(Block& block, HeapLock& lock) noexcept;
  void give_back(Block& block, HeapLock& lock) noexcept;
  void count_as_freed(Block& block) noexcept;
  [[gnu::noinline]] void give_back_at_once(Subheap& subheap, HeapLock& lock) noexcept;
  [[gnu::noinline]] void place(Allocation& allocation, size_t size, HeapLock& lock);
  [[gnu::noinline]] void unplace(Block& block, HeapLock& lock) noexcept;

  struct Capturing {
    std::shared_ptr<Graph> graph;
    void* stream = nullptr;  // null if the request is not on the capturing stream itself
  };
  [[gnu::noinline]] Capturing capture_for(const Request& request, const Stream& stream) const;
  [[gnu::noinline]] Block* take_from_capture(Subheap& subheap, size_t size,
                                             const Capturing& capturing);
  [[gnu::noinline]] bool park(Block& block);  // false if its graphs have gone
  bool awaits_a_graph(const Subheap& subheap, double waited, WaitPolicy policy);

  [[gnu::noinline]] void wake();
  [[gnu::noinline]] void sweep(int64_t time, HeapLock& lock);
  [[gnu::noinline]] bool trim_locked(bool to_nothing, int64_t cutoff, HeapLock& lock,
                                     Effort effort = Effort::all);
  void wind_down(int64_t timeout, HeapLock& lock);
  [[gnu::noinline]] void drain(int64_t timeout, HeapLock& lock);
  void end_leases(HeapLock& lock);

  const std::shared_ptr<SharedCap> shared_;
  HeapMutex own_mutex_;
  HeapMutex& mutex_;
  std::array<Block*, 8> recent_{};  // live in the books. Those with no owner have been freed
  size_t recent_count_ = 0;
  Parts parts_;
  std::atomic<Phase> phase_{Phase::unstarted};
  std::atomic<uint64_t> generation_{0};
  std::atomic<bool> is_dormant_{false};
  uint32_t serial_ = 0, run_ = 0;
  int64_t next_sweep_ = 0;
  uint64_t last_tick_that_awaited_frees_ = 0;  // the latest tick to have done so
  uint64_t released_at_ = 0;  // on the tick clock: when a poller last waited for late releases
};

}  // namespace holopool
