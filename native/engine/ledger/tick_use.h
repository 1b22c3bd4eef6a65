// What one holder takes within a single tick. A peak also counts frames that wait in queues, so it
// depends on how threads took turns. These figures do not, and so `compare` can trust them.
#pragma once

#include <algorithm>

#include "charge.h"

namespace holopool {

class TickUse {
 public:
  // `tick` tells one tick from another. `frame` is 0 in an operator's start and stop.
  void made(const Charge& charge, uint64_t tick, uint64_t frame) {
    begin(tick);
    if (!made_now_) first_serial_ = charge.serial;
    made_now_ += charge.requested;
    size_t& most = frame ? most_made_in_a_frame : most_made_at_the_start;
    most = std::max(most, made_now_);
    blocks_now_ += charge.size;
    if (frame) most_made_in_blocks = std::max(most_made_in_blocks, blocks_now_);
    later_allocations += frame > 1;
  }
  void freed(const Charge& charge) {
    const bool is_from_this_tick = int32_t(charge.serial - first_serial_) >= 0;  // serials wrap
    if (!is_from_this_tick) return;
    made_now_ -= std::min(made_now_, charge.requested);
    blocks_now_ -= std::min(blocks_now_, charge.size);
  }
  void received(const Charge& charge, uint64_t tick) {
    begin(tick);
    most_received = std::max(most_received, received_now_ += charge.size);
  }

  void operator+=(const TickUse& other) {
    most_made_in_a_frame += other.most_made_in_a_frame;
    most_made_at_the_start += other.most_made_at_the_start;
    most_made_in_blocks += other.most_made_in_blocks;
    most_received += other.most_received;
    later_allocations += other.later_allocations;
  }

  // The most bytes that were live at once, of those that one tick asked for.
  size_t most_made_in_a_frame = 0, most_made_at_the_start = 0;
  // For a frame in whole blocks, as a peak counts them.
  size_t most_made_in_blocks = 0, most_received = 0;
  size_t later_allocations = 0;  // in frames after the first, which may set things up

 private:
  void begin(uint64_t tick) {
    if (tick == tick_) return;
    tick_ = tick;
    made_now_ = blocks_now_ = received_now_ = 0;
  }

  uint64_t tick_ = 0;
  size_t made_now_ = 0, blocks_now_ = 0, received_now_ = 0;
  uint32_t first_serial_ = 0;
};

}  // namespace holopool
