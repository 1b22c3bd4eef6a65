// A live block, found by any address inside it, with its heap's lock held: the streams that use it,
// and who holds it.
#pragma once

#include "heap.h"

namespace holopool {

// From an address in a live block to the end of what was asked for. `address` is the host's.
struct Extent {
  uintptr_t address;
  size_t size;
  uintptr_t device_address;
  bool subdivided;
  bool freed;  // but held by a call in progress
  Allocation allocation;
};

// Whose work the host waits for, before it lets a live block be read or written.
enum class HostWait {
  queued,    // the allocator's own copies and fills
  for_cpu,   // those, and whatever else would make the CPU fault
  all_named  // and the work so far on each stream that the block names
};

class LiveBlock {
 public:
  LiveBlock(Heap& heap, uintptr_t address)
      : heap_(heap),
        parts_(heap.locked()),
        address_(address),
        block_(parts_->subheaps.live_block_around(address)) {}
  // False if the heap has no such block, and then nothing else may be called.
  explicit operator bool() const { return block_; }

  Extent extent() const;
  void name_stream(StreamArgument stream);
  // `device` says which default stream is meant. Without it, that of the block's own device.
  void mark_stream(void* stream, std::optional<int> device);
  // Later work on the stream runs after the work so far on the block. Returns whether the stream
  // is capturing.
  bool make_follow(void* stream, std::optional<int> device);
  void note_export(void* stream);  // null if the consumer named none
  void wait_on_host(HostWait what);
  // One stream that comes after all its work, or none if the consumer has nothing to wait for.
  std::optional<void*> stream_to_wait_for();
  // Counts it under an operator that received it. A share's block passes only if `from_a_share`.
  // Returns the number that ends the hold.
  uint64_t add_hold(uint32_t label, bool from_a_share);
  bool is_a_shares() const { return block_->of_a_share; }
  void end_hold(uint64_t number);
  void count_under(uint32_t label);  // in place of who asked for it
  void grant_access(int peer) { block_->subheap->budget.source->grant_access(peer); }

 private:
  Stream sight(void* handle, std::optional<int> device);
  bool is_ordered_on(void* handle) const;
  bool try_to_follow(const Stream& stream, std::vector<uint64_t>& marked);
  void follow_in_capture(const Stream& stream);
  bool can_be_waited_for(HostWait what);
  template <typename Change>
  void change_holders(Change change);

  Heap& heap_;
  Heap::Locked parts_;
  const uintptr_t address_;
  Block* block_;
  std::optional<Stream> sighted_;  // the last
};

// Marks the stream's work on every block that names it, so that the stream may be destroyed.
void forget_stream(Heap& heap, void* handle);

}  // namespace holopool
