// Who has a pool's live blocks. A block counts under each operator that received it and still has
// it, or else under whoever asked for it. The heap's lock guards it.
#pragma once

#include <array>
#include <vector>

#include "engine/block.h"

namespace holopool {

struct Gauge {
  size_t now = 0, peak = 0;
  void add(size_t amount) {
    now += amount;
    if (now > peak) peak = now;
  }
  // The sum of two peaks is the most that both can have reached together.
  void operator+=(const Gauge& other) {
    now += other.now;
    peak += other.peak;
  }
};

// The ticks in which a holder's peak rose.
struct Rises {
  uint64_t count = 0;
  uint32_t by = 0;                   // the label of the operator whose ticks they were
  std::array<uint64_t, 6> latest{};  // their numbers, the last one last
};

struct HolderCounts {
  Gauge in_use;
  size_t blocks = 0, allocations = 0, waits = 0;
  Rises rises;
  // The frees that needed a fence, as it is not known or not seen, or that needed a device wait.
  size_t unknown = 0, unseen = 0, device_waits = 0;
  bool hides_streams = false;  // it may read on a stream that `pipeline` would not wait for
};

class Holders {
 public:
  HolderCounts& of(uint32_t label) {
    if (by_label.size() <= label) add_labels_up_to(label);
    return by_label[label];
  }
  void allocated(const Block& block) {
    add(block.requester, block);
    ++of(block.requester).allocations;
  }
  void freed(Block& block) {
    if (block.holds.empty()) return remove(block.requester, block);
    uncount(block);
    block.holds.clear();
  }

  // These set `block.holder`.
  void add_hold(Block& block, const Hold& hold);
  void end_hold(Block& block, uint64_t number);
  void relabel(Block& block, uint32_t requester);

  void operator+=(const Holders& other);

  std::vector<HolderCounts> by_label;

 private:
  [[gnu::noinline]] void add_labels_up_to(uint32_t label) { by_label.resize(label + 1); }
  void add(uint32_t label, const Block& block) {
    HolderCounts& counts = of(label);
    if (counts.in_use.now + block.size > counts.in_use.peak) note_rise(counts);
    counts.in_use.add(block.size);
    ++counts.blocks;
  }
  [[gnu::noinline]] static void note_rise(HolderCounts& counts);
  void remove(uint32_t label, const Block& block) {
    by_label[label].in_use.now -= block.size;
    --by_label[label].blocks;
  }
  void count(Block& block);
  [[gnu::noinline]] void uncount(const Block& block);
};

}  // namespace holopool
