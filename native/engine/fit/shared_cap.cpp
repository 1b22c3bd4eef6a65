#include "shared_cap.h"

#include "subheap.h"

namespace holopool {
namespace {

size_t surplus_of(const Subheap& subheap) {
  const size_t needed = subheap.counts.in_use.peak + subheap.counts.set_aside;
  return subheap.counts.reserved.now - std::min(subheap.counts.reserved.now, needed);
}

// Whether a whole slab can change subheaps as it is. That needs no call to CUDA or the OS, and so
// no wait for the device.
bool can_pass(const Subheap& from, const Block& free, const Subheap& to, size_t size) {
  const SourceOptions &ours = to.config.source, &theirs = from.config.source;
  const bool plain = ours.type != SourceType::managed && !remaps(ours.type) &&
                     !ours.write_combined && !theirs.write_combined;
  const bool alike =
      ours.type == theirs.type && ours.portable == theirs.portable && to.device == from.device;
  // A block in a far larger slab would keep the rest from those that need it.
  const bool fits = free.size >= size && (shrinks(ours.type) || free.size <= size + size / 16);
  return plain && alike && fits && free.size == free.slab->size &&
         free.partition == kCommon &&  // step: passed slab
         free.size <= to.budget.room_outside_shared_cap();
}

}  // namespace

bool SharedCap::make_room(Subheap& subheap, const BlockNeed& need, Take take, HeapLock& lock) {
  const size_t size = subheap.block_size_for(need.size);
  if (subheap.budget.room() >= size || !subheap.budget.is_bound_by_shared_cap()) return false;

  // List what the other subheaps can spare, beginning with the one that has the largest surplus. An
  // offer with no block is of spare memory inside a CUDA pool.
  struct Offer {
    Subheap* from;
    Block* free;
    size_t bytes;  // the room that releasing it would make
  };
  std::vector<Offer> offers;
  size_t reachable = subheap.budget.room();
  std::vector<Subheap*> others = subheaps;
  std::stable_sort(others.begin(), others.end(),
                   [](Subheap* a, Subheap* b) { return surplus_of(*a) > surplus_of(*b); });
  for (Subheap* other : others) {
    if (other == &subheap || (take == Take::surplus && !surplus_of(*other))) continue;
    other->coalesce();
    size_t allowed = take == Take::surplus ? surplus_of(*other) : kUnlimited;
    if (const size_t spare = std::min(allowed, other->budget.spare())) {
      offers.push_back({other, nullptr, spare});
      allowed -= spare;
    }
    for (Block* free : other->budget.arena.free_blocks()) {
      size_t bytes = other->budget.releasable(free->address, free->size, *free->slab);
      if (bytes > allowed) bytes = shrinks(other->config.source.type) ? allowed : 0;
      if (bytes) {
        offers.push_back({other, free, bytes});
        allowed -= bytes;
      }
    }
  }

  // Take over a slab if one fits. Otherwise release offers until there is room, if they can make
  // enough.
  has_moved_memory |= !offers.empty();
  for (const auto& [from, free, bytes] : offers) {
    if (free && bytes == free->size && !need.direct && can_pass(*from, *free, subheap, size)) {
      from->budget.pass_slab(*free, subheap.budget);
      return true;
    }
    reachable += bytes;
  }
  if (take == Take::anything)  // the subheap can then evict its own slabs as well
    for (Block* free : subheap.budget.arena.free_blocks())
      reachable += subheap.budget.releasable(free->address, free->size, *free->slab);
  if (reachable < size || offers.empty()) return false;

  for (const auto& [from, free, bytes] : offers) {
    if (subheap.budget.room() >= size) break;
    const size_t wanted = std::min(bytes, size - subheap.budget.room());
    from->budget.drop_spare(free ? from->budget.release(*free, wanted, lock) : wanted, lock);
    from->budget.releaser->finish_in_background();
  }
  return true;
}

bool SharedCap::has_room_for(const std::vector<size_t>& sizes) const {
  size_t total = 0, room = cap.limit - totals.reserved.now;
  for (size_t size : sizes) total = std::min(kUnlimited, total + round_up(size, kTextureAlignment));
  for (Subheap* subheap : subheaps)
    if (room < total && total <= cap.limit) room += subheap->survey().releasable;
  return total <= room;
}

Snapshot SharedCap::snapshot() const {
  SubheapSnapshot sum{{}, Kind::device, cap.limit};
  for (const Subheap* subheap : subheaps) sum += subheap->counts;
  return {totals, cap.limit, {sum}};
}

}  // namespace holopool
