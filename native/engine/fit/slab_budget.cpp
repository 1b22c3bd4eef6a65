#include "slab_budget.h"

namespace holopool {

size_t SlabBudget::driver_reserved() const {
  return source->driver_reserved().value_or(in_slabs() + releaser->bytes());
}

size_t SlabBudget::room_at_once() const {
  const auto less = [](size_t room, size_t taken) { return room - std::min(room, taken); };
  return spare_ + std::min(less(own_room(), releaser->under_way()),
                           less(total_room(), *heap_cap_.releasing));
}

Block* SlabBudget::add_slab(size_t size, bool for_any_size, HeapLock& lock) {
  INVARIANT(size <= room());
  lock.will_block();
  const uintptr_t address = source->acquire(size);
  if (!address) return nullptr;
  ++counts_.system_calls;
  const size_t from_spare = std::min(spare_, size);
  spare_ -= from_spare;
  ledger_.took(counts_, size - from_spare);
  spare_since = read_clock(CLOCK_MONOTONIC_COARSE);
  return &arena.add(address, size, for_any_size, spare_since);
}

bool SlabBudget::top_up(HeapLock& lock) {
  if (counts_.reserved.now >= config_.initial) return true;
  const size_t size = std::min(room(), spare_ + config_.initial - counts_.reserved.now);
  if (size <= spare_ || size > room_at_once()) return true;  // a later trim tries again
  Block* block = add_slab(size, true, lock);
  if (!block) return false;
  block->slab->is_initial = true;
  const bool resident = source->make_resident(block->address, size);
  // A source that remaps is better at dividing the memory than a slab that we carve.
  if (!resident || (remaps(config_.source.type) && !config_.fixed)) release(*block, size, lock);
  return resident;
}

SlabBudget::Range SlabBudget::releasable_range(uintptr_t address, size_t size,
                                               const Slab& slab) const {
  const uintptr_t end = address + size;
  if (size == slab.size) return {address, end};
  if (!shrinks(config_.source.type)) return {address, address};
  const uintptr_t first = round_up(address, page_size());
  const uintptr_t last = end == slab.address + slab.size ? end : end - end % page_size();
  return {first, std::max(first, last)};
}

size_t SlabBudget::releasable(uintptr_t address, size_t size, const Slab& slab) const {
  const Range range = releasable_range(address, size, slab);
  return range.end - range.begin;
}

size_t SlabBudget::release(Block& free, size_t wanted, HeapLock& lock) {
  Range range = releasable_range(free.address, free.size, *free.slab);
  if (shrinks(config_.source.type) && range.end - range.begin > wanted)
    range.begin = (range.end - wanted) / page_size() * page_size();
  const size_t size = range.end - range.begin;
  if (!size) return 0;

  if (release_waits(config_.source.type) && !config_.source.addresses_only) {
    releaser->add(range.begin, size);
  } else {
    lock.will_block();
    source->release(range.begin, size);
  }
  ++counts_.system_calls;
  arena.remove(free, range.begin, size);
  if (remaps(config_.source.type))
    spare_ += size;
  else
    ledger_.unreserved(counts_, size);
  return size;
}

void SlabBudget::pass_slab(Block& free, SlabBudget& to) {
  const uintptr_t address = free.address;
  const size_t size = free.size;
  const int64_t since = free.idle_since;
  arena.remove(free, address, size);
  ledger_.unreserved(counts_, size);
  to.ledger_.reserved(to.counts_, size);
  to.arena.add(address, size, shrinks(config_.source.type), since).slab->used_until = UINTPTR_MAX;
}

void SlabBudget::drop_spare(size_t size, HeapLock& lock) {
  size = std::min(size, spare_);
  if (!size) return;
  lock.will_block();
  source->keep_only(counts_.reserved.now - size);
  ++counts_.system_calls;
  spare_ -= size;
  ledger_.unreserved(counts_, size);
}

}  // namespace holopool
