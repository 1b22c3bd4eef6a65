// A heap's figures. docs/api.md explains those that reach `stats()`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "block.h"

namespace holopool {

struct Gauge {
  size_t now = 0, peak = 0;
  void add(size_t amount) {
    now += amount;
    if (now > peak) peak = now;
  }
  // The sum of two peaks is the most that both can have reached together.
  void operator+=(const Gauge& other) { now += other.now, peak += other.peak; }
};

struct HolderCounts {
  Gauge in_use;
  size_t blocks = 0, allocations = 0;
};

// Who has a pool's live blocks.
struct Holders {
  void add(const Block& block, bool allocated) {
    if (by_label.size() <= block.holder) by_label.resize(block.holder + 1);
    HolderCounts& counts = by_label[block.holder];
    counts.in_use.add(block.size), ++counts.blocks, counts.allocations += allocated;
  }
  void remove(const Block& block) {
    by_label[block.holder].in_use.now -= block.size, --by_label[block.holder].blocks;
  }
  // A holder that keeps a block has it for good. Returns whether it changed hands.
  bool pass(Block& block, uint32_t holder, bool keeps) {
    if (block.keeps_holder) return false;
    block.keeps_holder = keeps;
    if (block.holder == holder) return false;
    remove(block), block.holder = holder, add(block, false);
    return true;
  }
  void operator+=(const Holders& other) {
    by_label.resize(std::max(by_label.size(), other.by_label.size()));
    for (size_t label = 0; label < other.by_label.size(); ++label) {
      const HolderCounts& more = other.by_label[label];
      HolderCounts& sum = by_label[label];
      sum.in_use += more.in_use, sum.blocks += more.blocks, sum.allocations += more.allocations;
    }
  }

  std::vector<HolderCounts> by_label;
};

struct Counts {
  Gauge in_use, reserved;
  Gauge held, held_blocks;  // live, pending or set aside: all that cannot be given away
  size_t requested = 0, pending = 0, set_aside = 0, largest_request = 0;
  size_t allocations = 0, frees = 0, failures = 0, waits = 0, system_calls = 0, cache_hits = 0;
  size_t allocations_at_peak = 0;  // how many there had been when `reserved` last peaked
  Holders holders;

  void operator+=(const Counts& other) {
    for (auto gauge : {&Counts::in_use, &Counts::reserved, &Counts::held, &Counts::held_blocks})
      this->*gauge += other.*gauge;
    for (auto count : {&Counts::requested, &Counts::pending, &Counts::set_aside,
                       &Counts::allocations, &Counts::frees, &Counts::failures, &Counts::waits,
                       &Counts::system_calls, &Counts::cache_hits, &Counts::allocations_at_peak})
      this->*count += other.*count;
    largest_request = std::max(largest_request, other.largest_request);
    holders += other.holders;
  }
};

// Across the pools of one heap.
struct Totals {
  Gauge in_use, reserved;
  size_t limit = kUnlimited;
  // No longer reserved, and not yet back with a source. Other threads lower it.
  std::shared_ptr<std::atomic<size_t>> releasing = std::make_shared<std::atomic<size_t>>(0);
};

struct PoolSnapshot : Counts {
  Kind kind;
  size_t limit, driver_reserved = 0, largest_free = 0, largest_idle = 0;
};

struct Snapshot {
  Totals totals;
  std::vector<PoolSnapshot> pools;
};

}  // namespace holopool
