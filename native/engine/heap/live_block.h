// What can be done to a block between its allocation and its free: naming the streams that use it,
// ordering work on it, and counting it under an operator. Callers often have only an address inside
// a tensor, so a LiveBlock looks the block up by that. It holds the heap's lock for as long as it
// exists.
#pragma once

#include "heap.h"
#include "registry.h"

namespace holopool {

// The range from an address in a live block to the end of what was asked for. `address` is the
// host's address, where the device has another.
struct Extent {
  uintptr_t address;
  size_t size;
  uintptr_t device_address;
  bool subdivided;
  bool freed;  // the app has freed it, but a call in progress still holds it
  Allocation allocation;
};

// Whose work the host waits for, before it lets a live block be read or written.
enum class HostWait {
  queued,    // the allocator's own copies and fills
  for_cpu,   // those, and any work that would make the CPU fault on managed memory
  all_named  // all of the above, and the work so far on each stream that the block names
};

class LiveBlock {
 public:
  LiveBlock(Heap& heap, uintptr_t address)
      : heap_(heap),
        parts_(heap.locked()),
        address_(address),
        block_(parts_->live_block_around(address)) {}
  // False if the heap has no live block there. No other method may then be called.
  explicit operator bool() const { return block_; }

  Extent extent() const;
  // The block's free will wait for all work that is queued on this stream until then.
  void name_stream(StreamArgument stream);
  // The block's reuse will wait for the work that is on this stream now. `device` says whose
  // default stream is meant, and defaults to the block's own device.
  void mark_stream(void* stream, std::optional<int> device);
  // Later work on the stream runs after the work so far on the block. Returns whether the stream
  // is capturing.
  bool make_follow(void* stream, std::optional<int> device);
  void note_export(void* stream);  // null if the consumer named none
  void wait_on_host(HostWait what);
  // One stream that comes after all its work, or none if the consumer has nothing to wait for.
  std::optional<void*> stream_to_wait_for();
  // Counts the block under an operator that received it. A block that a share asked for stays under
  // that share, unless `from_a_share` is set. Returns the number that ends the hold.
  uint64_t add_hold(uint32_t label, bool from_a_share);
  bool came_from_a_share() const { return block_->of_a_share; }
  void end_hold(uint64_t number);
  void count_under(uint32_t label);  // replaces the block's requester
  void grant_access(int peer) { block_->subheap->budget.source->grant_access(peer); }

 private:
  Stream identify(void* handle, std::optional<int> device);
  bool is_ordered_on(void* handle) const;
  bool try_to_follow(const Stream& stream, std::vector<uint64_t>& marked);
  void follow_in_capture(const Stream& stream);
  bool can_be_waited_for(HostWait what);

  Heap& heap_;
  Heap::Locked parts_;
  const uintptr_t address_;
  Block* block_;
  std::optional<Stream> last_identified_;
};

// Makes the call under the lock of the heap that has a live block at this address. Returns that
// heap, or null if there is none.
template <typename Call>
std::shared_ptr<Heap> with_block(uintptr_t address, Call call) {
  const auto has_it = [&](Heap& heap) {
    LiveBlock block(heap, address);
    if (block) call(block);
    return bool(block);
  };
  if (auto likely = HeapRegistry::likely_heap_at(address); likely && has_it(*likely)) return likely;
  for (const auto& heap : Heap::all()) {
    if (!has_it(*heap)) continue;
    HeapRegistry::note_heap_at(address, heap);
    return heap;
  }
  return nullptr;
}

// Marks the stream's work on every block that names it, so that the stream may be destroyed.
void forget_stream(Heap& heap, void* handle);

}  // namespace holopool
