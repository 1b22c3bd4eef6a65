// The steps of one free. A block can end by its address, or by losing its last owner or export.
// All of those lead to `Heap::retire`, which is the place to start reading.
#include <cinttypes>

#include "engine/ordering/readers.h"
#include "engine/ordering/reuse.h"
#include "heap.h"

namespace holopool {
namespace {

[[gnu::noinline]] void refuse_free(uintptr_t address, const HeapParts& parts) {
  const Block* const block = parts.block_at(address);
  const bool has_another_lease = block && block->is_owned();
  // Closing the heap has ended its pointers, and freeing one of those afterwards is no mistake.
  if (!has_another_lease && parts.lifecycle.phase() == Phase::closed) return;
  char text[40];
  snprintf(text, sizeof text, "cannot free 0x%" PRIxPTR " ", address);
  const char* const problem = has_another_lease
                                  ? "(a Buffer or a tensor owns it; free or drop that)"
                                  : "(it was already freed, or did not come from this allocator)";
  throw Error(Fault::invalid_buffer, std::string(text) + problem);
}

}  // namespace

HOT_PATH void Heap::free(uintptr_t address, const StreamArgument& stream, Lease lease,
                         bool wait_for_device) {
  HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
  if (!stream.given && recent_.free_again(address, lease)) return;
  if (!free_in_full(address, stream, lease, wait_for_device, lock)) refuse_free(address, parts_);
}

HOT_PATH bool Heap::free_if_its_own(uintptr_t address) {
  HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
  return recent_.free_again(address, Lease::foreign) ||
         free_in_full(address, {}, Lease::foreign, false, lock);
}

// Returns false if the address is not that of a live block with this lease.
HOT_PATH bool Heap::free_in_full(uintptr_t address, const StreamArgument& stream, Lease lease,
                                 bool wait_for_device, HeapLock& lock) {
  Block* const block = parts_.block_at(address);
  if (!block || !block->is_owned() || block->lease != lease) return false;
  if (!stream.given && recent_.defer_free(*block, parts_)) {
    mutex_.deferred.store(this, std::memory_order_relaxed);
    return true;
  }
  lock.catch_up();
  note_stream_of_free(*block, stream, parts_.config, parts_.streams,
                      block->run == parts_.lifecycle.run());
  block->wait_for_device |= wait_for_device;
  block->owners = 0;
  if (!block->exports) retire(*block, lock);
  return true;
}

void Heap::finish_deferred(HeapLock& lock) noexcept {
  mutex_.deferred.store(nullptr, std::memory_order_relaxed);
  recent_.finish([&](Block& block) { retire(block, lock); });
}

HOT_PATH void Heap::retire(Block& block, HeapLock& lock) noexcept {
  INVARIANT(!block.owners && !block.exports);
  Subheap& subheap = *block.subheap;
  block.state = State::retiring;
  parts_.cpp_blocks -= block.for_cpp;
  // A forked child cannot call CUDA, so it can never learn that the block's work has finished.
  if (cuda::lost_to_fork() && (subheap.config.kind != Kind::system || !block.uses.empty())) return;

  // 1. Record what the block's next user must wait for. This may release the lock.
  order_reuse(block, parts_.config, parts_.streams, block.run == parts_.lifecycle.run(), lock);
  if (block.has_readers) forget_readers(block);
  subheap.may_release_late -= block.may_release_late;

  // 2. If a CUDA graph may still use the block, it stays out of the subheap until the graph ends.
  if (!block.graphs.empty() && parts_.parked.park(block, *this)) return;
  return_to_subheap(block, lock);
}

void Heap::return_to_subheap(Block& block, HeapLock& lock) noexcept {
  Subheap& subheap = *block.subheap;
  const bool direct = block.direct;  // read now, since `put` may destroy the block
  block.graphs.clear();

  // 3. Give the sanitizer its guarded memory back, and tell the ledger and the listeners.
  if (block.placed) parts_.placements.release(block, parts_.config.inspector, lock);
  parts_.report_free(block);

  // 4. Cache the block for the next request, or release its memory if the heap keeps none.
  const bool keeps_nothing = parts_.lifecycle.keeps_nothing();
  subheap.put(block, lock, keeps_nothing);
  parts_.listeners.tell(&Listener::room_made);
  if (direct || keeps_nothing) parts_.lifecycle.release_after_free(subheap, lock);
}

void Heap::release_blocks_of_ended_graphs() noexcept {
  HeapLock lock(mutex_);
  for (Block* block : parts_.parked.take_those_of_ended_graphs()) return_to_subheap(*block, lock);
}

void Heap::require_current(const Allocation& allocation) const {
  if (allocation.generation == generation_) return;
  throw Error(Fault::invalid_buffer, std::string("this buffer ended when its allocator was ") +
                                         (closed() ? "closed" : "reset") + "; allocate a new one");
}

// Looks the block up by its address, since another thread may have freed it while this thread
// waited for the lock.
Block& Heap::block_of(const Allocation& allocation) {
  require_current(allocation);
  Block* block = parts_.block_at(allocation.address);
  if (!block || block->state != State::live || block->charge.serial != allocation.serial)
    throw Error(Fault::invalid_buffer, "this buffer was already freed; allocate a new one");
  return *block;
}

void Heap::add_owner(const Allocation& allocation) {
  HeapLock lock(mutex_);
  ++block_of(allocation).owners;
}

HOT_PATH void Heap::drop_owner(const Allocation& allocation) noexcept {
  HeapLock lock(mutex_);
  if (allocation.generation != generation_) return;
  Block& block = *allocation.block;
  INVARIANT(block.state == State::live && block.charge.serial == allocation.serial && block.owners);
  if (!--block.owners && !block.exports) retire(block, lock);
}

void Heap::add_export(const Allocation& allocation, bool unknown_readers) {
  HeapLock lock(mutex_);
  Block& block = block_of(allocation);
  ++block.exports;
  block.unknown_readers |= unknown_readers;
  if (unknown_readers && uses_cuda()) note_reader(block);  // step: exporting thread
}

HOT_PATH void Heap::drop_export(Block& block) noexcept {
  HeapLock lock(mutex_);
  INVARIANT(block.state == State::live && block.exports);
  if (block.unknown_readers && (block.exports > 1 || block.owners)) note_reader(block, true);
  if (!--block.exports && !block.owners) retire(block, lock);
}

void Heap::reset() {
  HeapLock lock(mutex_);
  end_leases(lock);
}

// Ends every Buffer and pointer. Exports and other libraries keep their blocks.
void Heap::end_leases(HeapLock& lock) {
  ++generation_;
  std::vector<Block*> ended;
  for (Subheap* subheap : parts_.subheaps)
    subheap->budget.arena.for_each([&](Block& block) {
      if (block.state != State::live || block.lease == Lease::foreign) return;
      block.owners = 0;
      if (block.exports) return;
      block.state = State::retiring;  // at once, since `retire` may release the lock
      ended.push_back(&block);
    });
  for (Block* block : ended) retire(*block, lock);
}

}  // namespace holopool
