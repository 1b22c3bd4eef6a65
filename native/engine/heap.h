// All the memory of one allocator: a pool for each kind and device, under one lock. The heap tracks
// who holds each block, and does the waiting. Any thread may call it, with or without the GIL.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "pool.h"
#include "trace.h"

namespace holopool {

// `free` is `sync` as the stock UnboundedAllocator has it: the wait is that of a real cudaFree.
enum class UnknownReaders { fence, sync, trust, free };

struct HeapConfig {
  std::vector<PoolConfig> pools;  // the first serves requests that name no kind
  bool cuda = false;
  bool pinned_serves_system = false;
  std::optional<int> device = 0;  // with none, each request goes to its thread's current device
  size_t limit = kUnlimited;
  UnknownReaders unknown_readers = UnknownReaders::fence;
  double release_delay = 10, wait_timeout = 1;
  bool wait_when_exhausted = false;
};

// A caller's stream, and the object that keeps its handle valid. The callee takes that over.
struct StreamArgument {
  bool given = false;
  void* handle = nullptr;
  void* keepalive = nullptr;
  bool one_of_several = false;  // in a free: other streams may have read the block too
};

enum class Patience { by_policy, pending_only, none };

struct Request {
  std::optional<Kind> kind;
  size_t size = 0;
  StreamArgument stream;
  uint32_t holder = 0;  // 0: the operator that is running on this thread
  Lease lease = Lease::pointer;
  Patience patience = Patience::by_policy;
  bool direct = false;
  bool subdivided = false;  // another allocator reuses its parts, without telling this one
};

// Who will come for a ticket: an operator that says its name, one that cannot, or any request.
enum class Bearer { named, unnamed, anyone };

struct Grant {
  Block* block;
  uintptr_t address;
  Kind kind;
  int device;
  uint64_t generation;  // a reset ends every grant of its generation
};

struct Exhausted : std::exception {
  enum class Cause { cap, total_cap, block_size, block_count, fragmentation, device, pending };
  const char* what() const noexcept override { return "out of memory"; }
  Cause cause;
  Kind kind;
  size_t size;
  double waited;
  int device;
  cuda::MemoryInfo memory;  // if the device or the system has run out
  Snapshot snapshot;
};

struct KindNotServed : std::exception {
  explicit KindNotServed(Kind kind) : kind(kind) {}
  const char* what() const noexcept override { return "this kind of memory is not served"; }
  Kind kind;
};

// From an address in a live block to the end of what was asked for. `address` is the host's.
struct Extent {
  uintptr_t address;
  size_t size;
  Kind kind;
  bool cuda;
  int device;
  bool subdivided;
  uintptr_t device_address;
};

// Whose work the host waits for, before it lets a live block be read or written.
enum class HostWait {
  queued,    // the allocator's own copies and fills
  for_cpu,   // those, and whatever else would make the CPU fault
  all_named  // and the work so far on each stream that the block names
};

extern thread_local uint32_t running_operator;

class Heap {
 public:
  static std::shared_ptr<Heap> create(const HeapConfig& config);
  static std::vector<std::shared_ptr<Heap>> all();
  ~Heap();

  // Allocation (heap.cpp).
  Grant allocate(const Request& request);
  Grant grant_nothing(std::optional<Kind> kind);  // for zero bytes
  void free(uintptr_t address, const StreamArgument& stream, Lease lease,
            bool wait_for_device = false);
  void add_owner(const Grant& grant);
  void drop_owner(const Grant& grant) noexcept;
  void add_export(const Grant& grant, bool unknown_readers);
  void drop_export(Block& block) noexcept;
  void require_current(const Grant& grant) const;
  bool is_current(const Grant& grant) const { return grant.generation == generation_; }
  bool is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks);
  size_t largest_possible(std::optional<Kind> kind);

  // Live blocks, found by any address inside them (heap_streams.cpp). False: not this heap's.
  std::optional<Extent> find(uintptr_t address);
  bool name_stream(uintptr_t address, StreamArgument stream);
  // `device` says which default stream is meant. Without it, that of the block's own device.
  bool mark_stream(uintptr_t address, void* stream, std::optional<int> device);
  bool make_follow(uintptr_t address, void* stream, std::optional<int> device);
  bool wait_on_host(uintptr_t address, HostWait wait);
  std::optional<void*> first_stream(uintptr_t address);
  bool pass_to(uintptr_t address, uint32_t holder, bool kept);
  void forget_stream(void* stream);

  // Memory set aside for operators (heap_tickets.cpp).
  size_t add_ticket(std::optional<Kind> kind, size_t size, uint32_t owner, Bearer bearer);
  void fill_ticket(size_t ticket);  // throws Exhausted
  void arm_tickets(uint32_t owner);
  void disarm_tickets(uint32_t owner);

  // Life cycle and figures (heap_upkeep.cpp).
  void configure(const HeapConfig& config);
  void start();
  void stop();
  size_t trim(bool to_nothing);
  void trim_without_waiting();
  void reset();
  void close();
  void abandon() noexcept;
  Snapshot snapshot();
  void reset_peaks();
  void count_failure(std::optional<Kind> kind, size_t size);  // for a poller that gives up
  size_t foreign_blocks();
  size_t block_size();
  size_t in_use(Kind kind);
  bool grant_access(uintptr_t address, int peer);
  // Called with no lock, once for each request that waits for the GPU past `wait_timeout`.
  void watch_long_waits(std::function<void(const Exhausted&)> callback);
  void watch_pressure(std::array<size_t, kKinds + 1> alarms, std::function<void()> callback);
  void trace_as(uint16_t id);
  void validate();
  bool closed() const { return closed_; }
  bool uses_cuda() const { return config_.cuda; }
  int device() const { return config_.device ? *config_.device : cuda::current_device(); }

 private:
  struct Ticket {
    Kind kind;
    size_t size;
    uint32_t owner;
    Bearer bearer;
    Block* block;
    bool due;   // its operator was found ready, and has not run yet
    bool lent;  // its block went to a caller that may not have been its owner
    std::thread::id armed_on;
  };

  struct DevicePools {
    explicit DevicePools(int device) : device(device), ordering(device) {}
    const int device;
    Ordering ordering;
    std::array<std::unique_ptr<Pool>, kKinds> by_kind;
  };

  static constexpr uint64_t kTicketOrigin = UINT64_MAX;

  Heap() = default;
  Pool& pool_for(std::optional<Kind> kind);
  [[gnu::noinline]] DevicePools& pools_of(int device);
  Block* block_at(uintptr_t address);
  Block* live_block_around(uintptr_t address);
  int64_t now() const { return read_clock(trace_id_ ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE); }

  void prepare(Pool& pool, int64_t time, Turn& turn);
  Block* take_at_any_cost(Pool& pool, const Need& need, Turn& turn, Shortage& shortage);
  [[gnu::noinline]] Block& take_or_wait(Pool& pool, const Need& need, Patience patience, Turn& turn,
                                        Shortage shortage);
  bool pending_work_would_serve(Pool& pool, const Need& need, Shortage shortage);
  size_t largest_possible(Pool& pool, bool direct = false);
  [[gnu::noinline]] Exhausted exhausted(Pool& pool, size_t size, Shortage shortage, double waited);
  void hand_out(Block& block, const Request& request, uint32_t holder, int64_t time);
  void retire(Block& block, Turn& turn, bool wait_for_device = false) noexcept;
  void order_reuse(Block& block, Turn& turn, bool wait_for_device) noexcept;
  [[gnu::noinline]] bool wait_unlocked(Block& block, int device, DeviceWait how, Turn& turn);
  void pause(Turn& turn, int64_t waited);
  void pause_for_capture(Turn& turn, int64_t waited, const char* advice);

  Stream identify(const Block& block, void* handle, std::optional<int> device);
  bool can_be_waited_for(Block& block, HostWait wait);
  void add_use(Block& block, const Stream& stream, void* keepalive);
  void end_use(Block& block, size_t index, bool mark) noexcept;

  [[gnu::noinline]] uint32_t cash_ticket(Pool& pool, size_t size, bool last_resort, Turn& turn);
  void empty_ticket(Ticket& ticket, Turn& turn);

  [[gnu::noinline]] void start_locked(Turn& turn);
  [[gnu::noinline]] void trim_locked(bool to_nothing, int64_t cutoff, Turn& turn);
  [[gnu::noinline]] void finish_releases(Turn& turn);
  void close_if_empty();
  void drain(Turn& turn, int64_t patience);
  void end_leases(Turn& turn);
  Snapshot snapshot_locked(bool thorough);
  size_t sum_of(Kind kind, Gauge Counts::* gauge) const;
  bool over_alarm() const;
  [[gnu::noinline]] void record(trace::Event event, const Pool& pool, size_t size, int64_t time,
                                uint32_t holder = 0, uint32_t serial = 0, int64_t duration = 0);
  [[gnu::noinline]] void record_reserved();

  template <typename Visit>
  void for_each_pool(Visit visit) {
    for (Pool* pool : pools_) visit(*pool);
  }

  Lock mutex_;
  Wakeup returned_;
  HeapConfig config_;  // changes only while no block is out
  Totals totals_;
  std::vector<std::unique_ptr<DevicePools>> devices_;
  std::vector<Pool*> pools_;   // of all devices
  std::vector<Block*> named_;  // live blocks that have uses
  std::vector<Ticket> tickets_;
  size_t filled_tickets_ = 0, waiters_ = 0, foreign_blocks_ = 0;
  uint32_t serial_ = 0, run_ = 0;
  int64_t next_sweep_ = 0;  // 0 until the heap has started
  bool abandoned_ = false;
  std::atomic<bool> stopped_{false}, closed_{false};
  std::atomic<uint64_t> generation_{0};

  std::array<size_t, kKinds + 1> alarms_{};  // bytes in use, by kind and then in all
  std::function<void()> on_pressure_;
  bool under_pressure_ = false;
  std::function<void(const Exhausted&)> on_long_wait_;

  uint16_t trace_id_ = 0;
  std::array<size_t, kKinds> traced_reserved_{};
};

}  // namespace holopool
