// The simulated machine: streams whose work is deferred and runs in a seeded, legal order, and
// memory that reports unordered access. Ordering is judged with vector clocks when work is queued,
// so a race is reported whether or not this run's order exposes it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace sim {

enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDeviceFunction = 98,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotReady = 600,
  kIllegalAddress = 700,
  kPeerAlreadyEnabled = 704,
  kNotPermitted = 800,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
};

constexpr int kMaxDevices = 4;
constexpr unsigned kWriteCombined = 4;
constexpr int kGlobalCapture = 0, kThreadLocalCapture = 1, kRelaxedCapture = 2;

struct Point {  // a place in one stream's work
  size_t slot;
  uint64_t tick;
};

struct Clock {
  std::vector<uint64_t> ticks;
  bool covers(Point point) const {
    return point.slot < ticks.size() && ticks[point.slot] >= point.tick;
  }
  void advance(Point point);
  void join(const Clock& other);
};

struct Work {
  std::vector<Point> after;
  std::function<void()> run;
  uint64_t gate = 0;
};

struct Stream {
  size_t slot;
  uint64_t id;
  int device;
  bool blocking, legacy = false, alive = true;
  uint64_t queued = 0, done = 0;
  Clock clock;
  std::deque<Work> work;
  bool capturing = false, capture_broken = false;
  int capture_mode = 0;
  std::thread::id capture_thread;
  Point end() const { return {slot, queued}; }
};

struct Event {
  int device;
  bool captured = false;
  Point point{0, 0};
  Clock clock;
};

// It reserves in large chunks, and cannot give back one that any allocation lies in.
struct Pool {
  static constexpr size_t kChunk = 32 << 20;
  struct Freed {
    size_t offset, size;
    Point point;  // it counts as allocated until the host has seen this point pass
  };
  int device = 0;
  size_t used = 0, reserved = 0, threshold = 0;
  std::set<int> peers;
  std::map<size_t, size_t> placed;  // sizes, by offset
  size_t no_gap_below = 0;
  std::vector<Freed> freed;

  size_t place(size_t size);
  void vacate(size_t offset);
  size_t pinned_down(const Clock& host);
};

enum class Memory { pinned = 1, device = 2, managed = 3 };  // as cudaMemoryType

struct Access {
  size_t begin, end;
  Point point;
  bool write;
};

// Device addresses fault if the CPU touches them; their bytes live at `backing`.
struct Allocation {
  ~Allocation();
  size_t offset_of(const void* pointer) const {
    const size_t offset = static_cast<const char*>(pointer) - address;
    return offset < size ? offset : static_cast<const char*>(pointer) - device_address;
  }
  char *address, *backing, *device_address;  // the last differs only if it is write-combined
  size_t size;
  Memory memory;
  int device;
  unsigned flags = 0;
  Pool* pool = nullptr;
  size_t pool_offset = 0;
  std::vector<Access> accesses;
};

struct Device {
  bool has_context = false;
  size_t used = 0;
  Stream* legacy = nullptr;
  Pool default_pool;
  std::set<int> peers;
};

struct Machine {
  std::mutex mutex;
  std::condition_variable_any gate_opened;
  std::mt19937_64 random{getenv("SIMULATOR_SEED") ? strtoull(getenv("SIMULATOR_SEED"), nullptr, 10)
                                                  : 0};

  int device_count = 2;
  size_t capacity = size_t{64} << 30;
  bool checks = true, has_pools = true, has_peers = true, forked = false;
  bool jetson = false;  // the CPU and the GPU take turns on managed memory, with no prefetch
  const bool has_managed = !getenv("SIMULATOR_NO_MANAGED");
  Device devices[kMaxDevices];

  std::vector<std::unique_ptr<Stream>> streams;  // by slot
  std::map<uintptr_t, Stream*> stream_handles;
  std::set<Event*> events;
  std::set<Pool*> pools;
  std::map<const char*, std::shared_ptr<Allocation>> allocations;
  std::set<uint64_t> closed_gates;
  uint64_t last_id = 0;
  Clock host;  // all that any host thread knows to have finished

  std::vector<std::string> violations;
  std::map<std::string, uint64_t, std::less<>> counts;
  size_t bytes_ever = 0, bytes_now = 0, bytes_at_most = 0;  // of every kind of memory
  std::map<void*, uint64_t> events_recorded;                // by handle; null for the legacy stream
  std::string failing_call;                                 // "*" for any
  int64_t calls_until_failure = -1;
  int failure_status = 0;

  Status report(Status status, const std::string& what);

  Stream& add_stream(int device, bool blocking);
  Point enqueue(Stream& stream, Work work);
  void run_some();
  bool poll(Point point);
  void wait(Point point);
  void wait_for_device(int device);
  void open_gate(uint64_t gate);  // 0 for all

  std::shared_ptr<Allocation> add_allocation(size_t size, Memory memory, int device,
                                             unsigned flags = 0);
  std::shared_ptr<Allocation> allocation_at(const void* address);
  void access(Allocation& allocation, const void* address, size_t size, bool write, Stream* stream);
  void trim(Pool& pool, size_t keep);

 private:
  bool run_until(Point point);
  void run_front(Stream& stream);
};

extern Machine& machine;
extern thread_local bool in_host_callback;

}  // namespace sim
