// A reservation keeps one block aside for one operator. An operator is known by its tick. Where
// ticks are not watched, ours say who they are, and the others are known by the thread that checked
// their conditions, which most schedulers then run them on. The event-based scheduler does not, so
// there an unknown caller borrows one that is due. The heap's lock guards it.
#pragma once

#include <thread>
#include <vector>

#include "engine/block.h"

namespace holopool {

// Who will come for it: an operator that says its name, one that cannot, or any request.
enum class Claimant { named, unnamed, anyone };

struct Reservation {
  Kind kind;
  size_t size;
  uint32_t owner;
  Claimant claimant;
  Block* block = nullptr;
  bool due = false;   // its operator was found ready, and has not run yet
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

  // Around a run of the owner.
  void arm(uint32_t owner);
  void disarm(uint32_t owner);

  // Gives up the block that best serves the caller, which is 0 if it did not say. Small temporaries
  // get none while there is other room.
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
