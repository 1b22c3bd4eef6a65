// A block: one range of a slab, which is what a request gets. It is plain data that the engine's
// parts share, so that a request needs no look-up between its steps. docs/engine.md draws its
// states and explains the words used here.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/ledger/charge.h"
#include "memory_kind.h"

namespace holopool {

// A CUDA stream. CUDA reuses handles, and the per-thread handle means another stream on each
// thread, so only `id` tells streams apart.
struct Stream {
  // A stream with a unique id of our own, for when CUDA cannot be asked or need not be.
  static Stream unidentified(void* handle, int device) {
    static std::atomic<uint64_t> count{0};
    return {handle, kUnidentified | ++count, device};
  }
  // CUDA does not give the id of a capturing stream. So if a caller named this stream and it has an
  // id of our own, it was capturing then.
  bool was_capturing() const { return id & kUnidentified; }

  static constexpr uint64_t kUnidentified = uint64_t{1} << 62;
  void* handle = nullptr;
  uint64_t id = 0;
  int device = 0;
};

// A stream that was named for a live block. `keepalive` is the caller's object that owns the
// handle.
struct StreamUse {
  Stream stream;
  void* keepalive;
};

class Graph;
class StreamTies;
class TickEnd;
class TiedStream;

// The point at which one stream's work on a block ends: an event of its own, or the end of a tick.
// A mark is late, and has neither, if its stream was capturing; see `Ordering::mark_later`.
struct Mark {
  void* event;
  uint64_t stream_id;  // later work on this stream is ordered after the mark
  int device;
  uint64_t at = 0;       // on the tick clock: when that stream came to be ordered after the mark
  bool awaited = false;  // for a late mark: the device wait that is under way covers it
  std::shared_ptr<TickEnd> tick{};

  bool late() const { return !event && !tick; }
};

// Who can end a live block.
enum class Lease : uint8_t {
  buffer,   // a Buffer: the block ends with its last owner and export
  pointer,  // an address given to Python, which `free` or `reset` ends
  foreign,  // an address given to Holoscan, NumPy or PyTorch; only they can end it
};

enum class State : uint8_t {
  free,       // unused space in a slab, merged with its free neighbours
  ready,      // cached, with no work queued on it
  pending,    // cached, but GPU work on it may still be running
  set_aside,  // kept for a reservation
  live,       // handed out
  retiring,   // being freed, or parked until the CUDA graphs that use it have ended
};

// CuPy's pool reuses memory with no event, and only on the stream that last had it. To do the same,
// a heap that stands in for that pool has a partition for each stream. Any other heap has only
// common memory, which every request may have. No request may have space that several
// partitions have used: it can only go back to its source or become common.
constexpr uint64_t kCommon = 0, kMixedPartitions = UINT64_MAX;

struct Bin;
struct Slab;
class Subheap;

struct Links {
  struct Block *older = nullptr, *newer = nullptr;
};

// The heap's lock guards every field.
struct Block {
  bool is_owned() const { return state == State::live && owners; }

  uintptr_t address = 0;
  size_t size = 0;
  Slab* slab = nullptr;
  Subheap* subheap = nullptr;
  Bin* bin = nullptr;
  State state = State::free;
  uint64_t partition = kCommon;
  int64_t idle_since = 0;  // when the block was last freed, or its slab was added

  // While the block is live: who has it, and how it was asked for.
  Lease lease = Lease::pointer;
  bool for_cpp = false, direct = false, subdivided = false;  // as in Request
  bool of_a_share = false;        // a named share of the allocator asked for it
  bool unknown_readers = false;   // streams that were never named for it may read it
  bool wait_for_device = false;   // its free must wait for the whole device
  bool may_release_late = false;  // Holoscan may free it late; see heap/late_releases.h
  uint32_t owners = 0, exports = 0;
  uint32_t run = 0;                 // which of the heap's runs it was allocated in
  std::shared_ptr<Operator> maker;  // the operator in whose tick it was asked for, or null
  uint64_t born = 0;  // on the tick clock: when that tick began, or else when it was asked for
  Charge charge;
  uintptr_t placed = 0;  // the address of the memory that an inspector gave it, or 0

  // While the block is live: the streams that were named for it.
  std::vector<StreamUse> uses;
  size_t named_at = 0;  // its index in StreamsInUse
  // A stream that needs no further event: the one that it was freed on, or
  // `Request::library_stream`.
  void* own_stream = nullptr;

  // While the block is live: who else may read it, beside its maker's readers. See readers.h.
  bool has_readers = false, needs_fence = false;
  std::vector<std::shared_ptr<StreamTies>> readers;
  std::vector<std::shared_ptr<TiedStream>> export_streams;
  // Streams that may be destroyed without our knowledge, so their handles must not be used again.
  std::vector<Stream> untouchable_streams;

  std::vector<std::shared_ptr<Graph>> graphs;  // the CUDA graphs that use the block
  // The stream in whose capture the block was asked for, while nothing else can have used the
  // block.
  void* captured_on = nullptr;
  uint64_t stream_switch = 0;  // the requesting thread's `last_stream_switch()` in that capture

  // What the block's next user has to wait for. These outlast a stream-ordered reuse.
  std::vector<Mark> marks;
  uint64_t fence = 0;  // the number of the fence that covers its unknown readers

  // While the block is pending.
  uint64_t origin = 0;  // that of the last BlockNeed that it served
  uint64_t lane = 0;    // the one stream that can take it with no wait, or 0
  Links in_bin, in_lane;
};

}  // namespace holopool
