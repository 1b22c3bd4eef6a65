// The simulated machine: streams whose work is deferred and runs in a seeded, legal order, and
// memory whose accesses go to the ordering checker.
#pragma once

#include <chrono>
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

#include "checker.h"
#include "graph.h"

namespace sim {

enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDeviceFunction = 98,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kPeerAlreadyEnabled = 704,
  kLaunchFailure = 719,
  kNotPermitted = 800,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureMerge = 902,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
  kGraphUpdateFailure = 910,
};

constexpr int kMaxDevices = 4;
constexpr int kMaxThreadsInBlock = 1024, kMaxBlockDepth = 64, kMaxGridHeight = 65535;
constexpr int kDefaultSharedMemory = 48 << 10, kMaxSharedMemory = 163 << 10;
constexpr unsigned kWriteCombined = 4;
constexpr int kGlobalCapture = 0, kThreadLocalCapture = 1, kRelaxedCapture = 2;

struct Work {
  std::vector<Point> after;
  std::function<void()> run;
  uint64_t gate = 0;
  std::shared_ptr<Step> kernel = nullptr;  // for a kernel: `enqueue` fills in its place and clock
};

struct Stream {
  size_t slot;
  uint64_t id;
  int device, priority = 0;
  bool blocking, legacy = false, alive = true;
  uint64_t queued = 0, done = 0;
  Clock clock;
  std::deque<Work> work;
  std::shared_ptr<Capture> capture;
  std::set<size_t> last_nodes;  // during a capture, those that its next node depends on
  Point end() const { return {slot, queued}; }
};

struct Event {
  int device;
  Point point{0, 0};
  Clock clock;
  std::shared_ptr<Capture> capture;  // if it was last recorded in one, in place of the point
  std::set<size_t> nodes;
  std::chrono::steady_clock::time_point recorded_at;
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
  size_t max_size = 0;  // of `reserved`, or 0 for none
  std::set<int> peers;
  std::map<size_t, size_t> placed;  // sizes, by offset
  size_t no_gap_below = 0;
  std::vector<Freed> freed;

  size_t place(size_t size);
  void vacate(size_t offset);
  size_t pinned_down(const Clock& host);
};

enum class Memory { pinned = 1, device = 2, managed = 3 };  // as cudaMemoryType

// Device addresses fault if the CPU touches them; their bytes live at `backing`.
struct Allocation {
  ~Allocation();
  size_t offset_of(const void* pointer) const {
    const size_t offset = static_cast<const char*>(pointer) - address;
    return offset < size ? offset : static_cast<const char*>(pointer) - device_address;
  }
  bool has_device_address(const void* pointer) const {
    return size_t(static_cast<const char*>(pointer) - device_address) < size;
  }
  char *address, *backing, *device_address;  // the last differs only if it is write-combined
  size_t size;
  Memory memory;
  int device;
  unsigned flags = 0;
  Pool* pool = nullptr;
  size_t pool_offset = 0;
  std::vector<Access> accesses;
  uint64_t made_at = 0, freed_at = 0;  // as `Step::order`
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
  bool checks = true, has_pools = true, has_peers = true, free_waits = true, forked = false;
  bool jetson = false;  // the CPU and the GPU take turns on managed memory, with no prefetch
  const bool has_managed = !getenv("SIMULATOR_NO_MANAGED");
  Device devices[kMaxDevices];

  std::vector<std::unique_ptr<Stream>> streams;  // by slot
  std::map<uintptr_t, Stream*> stream_handles;
  std::set<Event*> events;
  std::set<Pool*> pools;
  std::map<const char*, std::shared_ptr<Allocation>> allocations;
  std::set<Graph*> graphs;
  std::set<UserObject*> user_objects;
  std::set<uint64_t> closed_gates;
  std::set<uint64_t> callback_gates;  // those that a host callback opens, and not a test
  uint64_t last_id = 0, last_order = 0;
  Clock host;  // all that any host thread knows to have finished
  Checker checker;
  bool exiting = false;

  std::vector<std::string> violations;
  std::map<std::string, uint64_t, std::less<>> counts;
  size_t bytes_ever = 0, bytes_now = 0, bytes_at_most = 0;  // of every kind of memory
  size_t device_bytes_at_most = 0;                          // on one device, with pools' reserves
  std::map<void*, uint64_t> events_recorded;                // by handle; null for the legacy stream
  std::string failing_call;                                 // "*" for any
  int64_t calls_until_failure = -1;
  int failure_status = 0;

  // As on a GPU, a kernel that fails makes every later wait fail, so no one reads its output.
  Status kernel_failure = kSuccess;
  std::string kernel_failure_text;

  Status report(Status status, const std::string& what);
  Status fail_kernel(Status status, const std::string& what);

  Stream& add_stream(int device, bool blocking);
  Point enqueue(Stream& stream, Work work);
  void run_some();
  bool poll(Point point);
  void wait(Point point);
  void wait_for_device(int device);
  void run_queued_kernels();  // the lock must be held, and may be let go of meanwhile
  void in_the_background(Clock after, std::function<void()> then);
  void open_gate(uint64_t gate);

  std::shared_ptr<Allocation> add_allocation(size_t size, Memory memory, int device,
                                             unsigned flags = 0);
  void remove_allocation(const std::shared_ptr<Allocation>& allocation);
  std::shared_ptr<Allocation> allocation_at(const void* address);
  std::shared_ptr<Allocation> allocation_seen_by(const Step& kernel, const void* address);
  void access(Allocation& allocation, const void* address, size_t size, bool write, Stream* stream,
              const char* call);
  void access(Allocation& allocation, Access access);
  bool reaches(int device, const Allocation& allocation) const;
  void trim(Pool& pool, size_t keep);
  void take_from_device(int device, size_t size);

 private:
  uint64_t gate_in_the_way(Point point);
  bool run_until(Point point) { return !gate_in_the_way(point); }
  void run_front(Stream& stream);
  Step next_step(const Stream* stream, const char* name);

  // Memory that was freed in stream order, while kernels that may use it are still queued.
  std::deque<std::shared_ptr<Allocation>> freed_under_kernels_;
};

extern Machine& machine;
extern thread_local bool in_host_callback;

}  // namespace sim
