// A reservation keeps one block aside for one operator, so that the memory which its condition
// found is still there when it ticks.
//
// The difficulty is to tell which request is that operator's. Where ticks are watched, and for
// PooledOperators, the caller's label says so. Any other operator is recognised by the thread that
// checked its conditions, on which most schedulers then run it. The event-based scheduler does not,
// so there an unnamed caller may borrow any reservation that is due. The heap's lock guards this
// class.
#pragma once

#include <thread>
#include <vector>

#include "engine/block.h"

namespace holopool {

// Who will claim a reservation: an operator that gives its label, an operator that cannot, or any
// request.
enum class Claimant { named, unnamed, anyone };

struct Reservation {
  Kind kind;
  size_t size;
  uint32_t owner;
  Claimant claimant;
  Block* block = nullptr;
  bool due = false;   // its owner was found ready, and has not ticked yet
  bool lent = false;  // its block went to a caller that may not have been its owner
  std::thread::id armed_on{};
};

class Reservations {
 public:
  size_t add(const Reservation& reservation) {
    all_.push_back(reservation);
    return all_.size() - 1;
  }
  const Reservation& at(size_t number) const { return all_.at(number); }
  bool empty() const { return all_.empty(); }
  bool any_filled() const { return filled_; }
  void fill(size_t number, Block& block);

  // Call `arm` when the owner's conditions are met, and `disarm` once it has ticked.
  void arm(uint32_t owner);
  void disarm(uint32_t owner);

  // Gives up the block that best serves the caller, whose label is 0 if it is unknown. Unless this
  // is the `last_resort`, only the owner gets a block, and not for a small temporary.
  struct Claim {
    Block* block = nullptr;
    uint32_t owner = 0;
  };
  [[gnu::noinline]] Claim claim(const Subheap* subheap, size_t size, uint32_t caller,
                                bool last_resort);
  Block* cancel(size_t number);  // gives up its block, if it has one
  std::vector<Block*> cancel_all();

 private:
  std::vector<Reservation> all_;
  size_t filled_ = 0;
};

}  // namespace holopool
