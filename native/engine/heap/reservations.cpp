#include "reservations.h"

#include <tuple>
#include <utility>

#include "errors.h"

namespace holopool {

void Reservations::fill(size_t number, Block& block) {
  INVARIANT(!all_[number].block);
  all_[number].block = &block;
  all_[number].lent = false;
  ++filled_;
}

void Reservations::arm(uint32_t owner) {
  const std::thread::id thread = std::this_thread::get_id();
  for (Reservation& each : all_) {
    if (each.owner == owner) {
      each.due = true;
      each.armed_on = thread;
    } else if (each.armed_on == thread)
      each.armed_on = {};
  }
}

// If the owner left its block unused, it may have borrowed another reservation's. Its block then
// replaces that one.
void Reservations::disarm(uint32_t owner) {
  for (Reservation& own : all_) {
    if (own.owner != owner) continue;
    own.due = false;
    own.armed_on = {};
    for (Reservation& other : all_)
      if (own.block && other.lent && other.kind == own.kind && other.size <= own.size) {
        other.block = std::exchange(own.block, nullptr);
        other.lent = false;
      }
  }
}

Reservations::Claim Reservations::claim(const Subheap* subheap, size_t size, uint32_t caller,
                                        bool last_resort) {
  const std::thread::id thread = std::this_thread::get_id();
  const auto mine = [&](const Reservation& each) {
    return caller ? each.owner == caller : each.armed_on == thread;
  };
  const auto usable = [&](const Reservation& each) {
    if (!last_resort) return mine(each) && size <= each.size && size >= each.size / 2;
    return mine(each) || each.claimant == Claimant::anyone ||
           (each.claimant == Claimant::unnamed && each.due && !caller);
  };
  const auto rank = [&](const Reservation& each) {
    return std::tuple(!mine(each), each.size < size, each.size);
  };
  Reservation* best = nullptr;
  for (Reservation& each : all_)
    if (each.block && each.block->subheap == subheap && usable(each))
      if (!best || rank(each) < rank(*best)) best = &each;
  if (!best) return {};
  best->lent = !mine(*best);
  --filled_;
  return {std::exchange(best->block, nullptr), best->owner};
}

Block* Reservations::cancel(size_t number) {
  filled_ -= all_.at(number).block != nullptr;
  return std::exchange(all_[number].block, nullptr);
}

std::vector<Block*> Reservations::cancel_all() {
  std::vector<Block*> blocks;
  for (Reservation& each : all_)
    if (each.block) blocks.push_back(std::exchange(each.block, nullptr));
  filled_ = 0;
  return blocks;
}

}  // namespace holopool
