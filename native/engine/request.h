// What goes into a heap, and what comes out.
#pragma once

#include <exception>

#include "engine/fit/slab_budget.h"
#include "engine/heap/inspector.h"

namespace holopool {

// `free` is `sync` as the stock UnboundedAllocator has it: the wait is that of a real cudaFree.
enum class UnknownReaders { fence, pipeline, sync, trust, free };

struct HeapConfig {
  std::vector<SubheapConfig> subheaps;  // the first serves requests that name no kind
  bool cuda = false;
  bool pinned_serves_system = false;
  std::optional<int> device = 0;  // with none, each request goes to its thread's current device
  size_t limit = kUnlimited;
  UnknownReaders unknown_readers = UnknownReaders::fence;
  double release_delay = 10, wait_timeout = 1;
  bool wait_when_exhausted = false;
  bool raise_cap_on_failure =
      false;  // a little, wherever a request would fail for one. No pool is fixed
  std::shared_ptr<Inspector> inspector;  // then every source has addresses only
  std::shared_ptr<SharedCap> shared;     // a heap keeps the one that it was made with
};

// A caller's stream, and the object that keeps its handle valid. The callee takes that over.
struct StreamArgument {
  bool given = false;
  void* handle = nullptr;
  void* keepalive = nullptr;
  bool one_of_several = false;  // in a free: other streams may have read the block too
};

enum class WaitPolicy { by_policy, pending_only, none };

struct Request {
  std::optional<Kind> kind;
  size_t size = 0;
  StreamArgument stream;
  uint32_t share = 0;  // who asks, in place of the running operator
  Lease lease = Lease::pointer;
  WaitPolicy wait_policy = WaitPolicy::by_policy;
  bool direct = false;
  bool subdivided = false;         // another allocator reuses its parts, without telling this one
  bool is_exported = false;        // it has one export, and no owner
  uint64_t arena = 0;              // requests share memory only with those of the same
  void* library_stream = nullptr;  // the one stream that uses that arena
  bool library_stream_captures = false;
  bool for_cpp = false;  // a C++ operator's tensor, which its app has to outlive
};

struct Allocation {
  Block* block;  // null for zero bytes
  uintptr_t address;
  Kind kind;
  int device;
  uint32_t serial;
  uint64_t generation;     // a reset ends every allocation of its generation
  bool untouched = false;  // no earlier block had any of its bytes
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
  bool hopeless;            // no wait would help
  Snapshot snapshot;
  std::vector<uint32_t> awaited_operators;  // whose own streams hold up pending blocks
  std::optional<Snapshot> shared;           // if it is a shared cap that is in the way
};

struct KindNotServed : std::exception {
  explicit KindNotServed(Kind kind) : kind(kind) {}
  const char* what() const noexcept override { return "this kind of memory is not served"; }
  Kind kind;
};

// Reservations go by this, whatever label a block is counted under.
inline thread_local uint32_t running_operator = 0;

}  // namespace holopool
