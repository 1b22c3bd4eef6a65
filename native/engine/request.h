// A heap's interface, as plain data: its config, a request, and the allocation or the error that
// answers the request. Python words the errors, so they carry figures and no text.
#pragma once

#include <exception>

#include "engine/fit/slab_budget.h"
#include "engine/fit/snapshot.h"
#include "engine/heap/inspector.h"

namespace holopool {

// How a free covers readers that never named their streams; docs/streams.md explains each policy.
// `free` is `sync` as the stock UnboundedAllocator has it: the wait is that of a real cudaFree.
enum class UnknownReaders { fence, pipeline, sync, trust, free };

struct HeapConfig {
  std::vector<SubheapConfig> subheaps;  // the first serves requests that name no kind
  bool cuda = false;
  bool pinned_serves_system = false;
  std::optional<int> device = 0;  // with none, each request goes to its thread's current device
  size_t limit = kUnlimited;
  UnknownReaders unknown_readers = UnknownReaders::fence;
  double wait_timeout = 1;
  bool wait_when_exhausted = false;
  // Set by `tune`: a request that would fail for a cap raises that cap a little.
  bool raise_cap_on_failure = false;
  std::shared_ptr<Inspector> inspector;  // the sanitizer. Every source then has addresses only
  std::shared_ptr<SharedCap> shared;     // `configure` cannot change this
};

// A caller's stream, and a reference to the object that keeps its handle valid. The callee takes
// over that reference.
struct StreamArgument {
  bool given = false;
  void* handle = nullptr;
  void* keepalive = nullptr;
  bool one_of_several = false;  // in a free: other streams may have read the block too
};

enum class WaitPolicy {
  by_policy,  // for queued GPU work, and for other threads' frees if `wait_when_exhausted` is set
  pending_only,  // only for queued GPU work
  none,          // the caller polls
};

struct Request {
  // The label that the allocation counts under.
  uint32_t requester() const { return share ? share : running_operator; }

  std::optional<Kind> kind;
  size_t size = 0;
  StreamArgument stream;
  uint32_t share = 0;  // the label of the share that asks, in place of the running operator
  Lease lease = Lease::pointer;
  WaitPolicy wait_policy = WaitPolicy::by_policy;
  bool direct = false;             // it bypasses the cache, and its free releases the memory
  bool subdivided = false;         // another allocator reuses its parts, without telling this one
  bool is_exported = false;        // the block starts with one export, and no owner
  uint64_t partition = kCommon;    // see block.h
  void* library_stream = nullptr;  // the one stream that uses that memory, as in CuPy's pool
  bool library_stream_captures = false;
  bool fits_exactly = false;  // a new slab for it gets no headroom for larger requests
  bool for_cpp = false;       // a C++ operator's tensor, which its app has to outlive
};

struct Allocation {
  Block* block;  // null for zero bytes
  uintptr_t address;
  Kind kind;
  int device;
  uint32_t serial;
  uint64_t generation;     // a reset ends every allocation of its generation
  bool untouched = false;  // no earlier block had any of its bytes, so they are zeros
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
  // The labels of those whose streams hold up pending blocks.
  std::vector<uint32_t> awaited_operators;
  std::optional<Snapshot> shared;  // if it is a shared cap that is in the way
};

struct KindNotServed : std::exception {
  explicit KindNotServed(Kind kind) : kind(kind) {}
  const char* what() const noexcept override { return "this kind of memory is not served"; }
  Kind kind;
};

}  // namespace holopool
