// A block, and the plain values that describe one. docs/architecture.md draws its states.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace holopool {

constexpr size_t kAlignment = 256;  // sizes are counted in these steps
constexpr size_t kTextureAlignment = 512;
constexpr size_t kUnlimited = size_t{1} << 62;  // also the largest request, so sums cannot wrap

constexpr size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// The values are Holoscan's storage types.
enum class Kind : uint8_t { pinned, device, system, managed };
constexpr size_t kKinds = 4;

// Handles are reused and handle 2 differs by thread, so only `id` tells streams apart.
struct Stream {
  // With an id of our own that no other has, for where CUDA cannot be asked or need not be.
  static Stream unidentified(void* handle, int device) {
    static std::atomic<uint64_t> count{0};
    return {handle, kUnidentified | ++count, device};
  }
  // Of a stream that a caller named: CUDA tells nobody the id of a capturing stream.
  bool was_capturing() const { return id & kUnidentified; }

  static constexpr uint64_t kUnidentified = uint64_t{1} << 62;
  void* handle = nullptr;
  uint64_t id = 0;
  int device = 0;
};

// A stream that a live block names. `keepalive` is the caller's object that owns the handle.
struct Use {
  Stream stream;
  void* keepalive;
};

class Graph;
class Operator;
class StreamTies;
class TickEnd;
class TiedStream;

// Work on a block ends at `event` or at `tick`, and later work on stream `stream_id` is ordered
// after it. It has neither if the stream was capturing; see `Ordering::mark_later`.
struct Mark {
  void* event;
  uint64_t stream_id;
  int device;
  uint64_t at = 0;       // on the tick clock: when that stream came to be after it
  bool awaited = false;  // with no event: by the wait for its device that is under way
  std::shared_ptr<TickEnd> tick{};

  bool late() const { return !event && !tick; }
};

// An operator that received a live block, and still has it.
struct Hold {
  uint32_t label;
  uint64_t number;
  std::shared_ptr<Operator> by;  // null if its ticks are not watched
  bool counted = false;
};

enum class Lease : uint8_t {
  buffer,   // ends with its last owner and export
  pointer,  // an address given to Python; `reset` ends it too
  foreign,  // an address given to Holoscan, NumPy or PyTorch; only they can end it
};

enum class State : uint8_t { free, ready, pending, set_aside, live, retiring };  // or parked

struct Bin;
struct Slab;
class Subheap;

struct Links {
  struct Block *older = nullptr, *newer = nullptr;
};

// One range of a slab. The heap's lock guards every field.
struct Block {
  bool is_owned() const { return state == State::live && owners; }

  uintptr_t address = 0;
  size_t size = 0;
  Slab* slab = nullptr;
  Subheap* subheap = nullptr;
  Bin* bin = nullptr;
  State state = State::free;
  int64_t since = 0;  // when it was last handed out or given back

  // While live.
  Lease lease = Lease::pointer;
  bool for_cpp = false;
  bool unknown_readers = false, direct = false, subdivided = false, wait_for_device = false;
  uint32_t owners = 0, exports = 0;
  uint32_t serial = 0, run = 0;     // which allocation of its heap this is, and in which run
  std::shared_ptr<Operator> maker;  // null if it was asked for outside a tick
  uint64_t born = 0;                // on the tick clock: when that tick began, or else its request
  bool may_release_late = false;
  // Labels for the figures, on which no decision rests: who asked, and who a trace lays it at.
  uint32_t requester = 0, holder = 0;
  bool of_a_share = false;
  std::vector<Hold> holds;
  size_t requested = 0;
  uintptr_t placed = 0;  // where its memory is, if an inspector gave it that
  size_t named_at = 0;   // its place in StreamsInUse
  std::vector<Use> uses;
  // A stream that needs no event for it: the one that it was freed on, or that of its arena.
  void* own_stream = nullptr;

  // Who may read it with no word to us, beside its maker's readers. See readers.h.
  bool has_readers = false, needs_fence = false;
  std::vector<std::shared_ptr<StreamTies>> readers;
  std::vector<std::shared_ptr<TiedStream>> export_streams;
  std::vector<Stream> untouchable_streams;

  std::vector<std::shared_ptr<Graph>> graphs;  // that it belongs to
  // The stream in whose capture it was asked for, while nothing else can have used it.
  void* captured_on = nullptr;
  uint64_t stream_switch = 0;  // that of its thread at the request

  // What its next user has to wait for. These outlast a stream-ordered reuse.
  std::vector<Mark> marks;
  uint64_t fence = 0;

  // While pending.
  uint64_t origin = 0;  // the stream, or else the share or operator, that last asked for it
  uint64_t lane = 0;    // the one stream that can take it with no wait, or 0
  Links in_bin, in_lane;
};

}  // namespace holopool
