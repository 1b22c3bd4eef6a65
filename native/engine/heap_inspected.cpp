// A heap whose blocks get their memory from an inspector.
#include "heap.h"

namespace holopool {

void Heap::place(Allocation& allocation, size_t size, HeapLock& lock) {
  Block& block = *allocation.block;
  Pool& pool = *block.pool;
  SourceOptions source = pool.config.source;
  source.addresses_only = false;
  Placement at;
  std::exception_ptr failure;
  ++block.exports;  // so that a reset leaves it be meanwhile
  lock.unlocked([&, inspector = parts_.config.inspector] {
    try {
      at = inspector->place(pool.config.kind, source, pool.device, size);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  --block.exports;
  if (at.address) {
    allocation.address = block.placed = at.address, allocation.untouched = false;
    for (uintptr_t each : {at.address, at.device_address}) parts_.pools.placed[each] = {&block, at};
    if (!block.owners && !block.exports) retire(block, lock);
    return;
  }
  block.owners = block.exports = 0, retire(block, lock);
  if (failure) std::rethrow_exception(failure);
  ++pool.counts.failures;
  Exhausted error = parts_.pools.exhausted(pool, size, Shortage::source, 0);
  error.memory = make_source(source, pool.device)->memory_info();
  throw error;
}

void Heap::unplace(Block& block, HeapLock& lock) noexcept {
  auto& placed = parts_.pools.placed;
  const Placement at = placed.at(std::exchange(block.placed, 0)).at;
  placed.erase(at.address), placed.erase(at.device_address);
  lock.unlocked([&, inspector = parts_.config.inspector, kind = block.pool->config.kind] {
    inspector->release(at.address, kind);
  });
}

}  // namespace holopool
