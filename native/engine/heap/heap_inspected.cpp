// A heap whose blocks get their memory from an inspector.
#include "heap.h"

namespace holopool {

void Heap::place(Allocation& allocation, size_t size, HeapLock& lock) {
  Block& block = *allocation.block;
  Subheap& subheap = *block.subheap;
  SourceOptions source = subheap.config.source;
  source.addresses_only = false;
  Placement at;
  std::exception_ptr failure;
  ++block.exports;  // so that a reset leaves it be meanwhile
  lock.unlocked([&, inspector = parts_.config.inspector] {
    try {
      at = inspector->place(subheap.config.kind, source, subheap.device, size);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  --block.exports;
  if (at.address) {
    allocation.address = block.placed = at.address;
    allocation.untouched = false;
    for (uintptr_t each : {at.address, at.device_address})
      parts_.subheaps.placed[each] = {&block, at};
    if (!block.owners && !block.exports) retire(block, lock);
    return;
  }
  block.owners = block.exports = 0;
  retire(block, lock);
  if (failure) std::rethrow_exception(failure);
  ++subheap.counts.failures;
  Exhausted error = parts_.subheaps.exhausted(subheap, size, Shortage::source, 0);
  error.memory = make_source(source, subheap.device)->memory_info();
  throw error;
}

void Heap::unplace(Block& block, HeapLock& lock) noexcept {
  auto& placed = parts_.subheaps.placed;
  const Placement at = placed.at(std::exchange(block.placed, 0)).at;
  placed.erase(at.address);
  placed.erase(at.device_address);
  lock.unlocked([&, inspector = parts_.config.inspector, kind = block.subheap->config.kind] {
    inspector->release(at.address, kind);
  });
}

}  // namespace holopool
