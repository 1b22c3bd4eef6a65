#include "placements.h"

namespace holopool {

SourceOptions real_source_of(const Subheap& subheap) {
  SourceOptions source = subheap.config.source;
  source.addresses_only = false;
  return source;
}

std::exception_ptr Placements::place(Block& block, std::shared_ptr<Inspector> inspector,
                                     HeapLock& lock) {
  const Subheap& subheap = *block.subheap;
  const SourceOptions source = real_source_of(subheap);
  const size_t size = block.charge.requested;
  Placement at;
  std::exception_ptr failure;
  ++block.exports;  // so that a reset on another thread does not retire the block meanwhile
  lock.unlocked([&] {
    try {
      at = inspector->place(subheap.config.kind, source, subheap.device, size);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  --block.exports;
  block.placed = at.address;
  if (block.placed)
    for (uintptr_t address : {at.address, at.device_address}) by_address_[address] = {&block, at};
  return failure;
}

void Placements::release(Block& block, const std::shared_ptr<Inspector>& inspector,
                         HeapLock& lock) noexcept {
  const Placement at = of(block);
  block.placed = 0;
  by_address_.erase(at.address);
  by_address_.erase(at.device_address);
  lock.unlocked(
      [at, inspector, kind = block.subheap->config.kind] { inspector->release(at.address, kind); });
}

Block* Placements::block_at(uintptr_t address) const {
  Block* const block = block_around(address);
  return block && block->placed == address ? block : nullptr;
}

Block* Placements::block_around(uintptr_t address) const {
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return nullptr;
  const auto& [start, found] = *std::prev(after);
  return address - start < found.block->charge.requested ? found.block : nullptr;
}

}  // namespace holopool
