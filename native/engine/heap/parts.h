// Everything that a heap's lock guards. Each part has one job, and Heap calls them in order.
// Code outside the heap reaches them through `Heap::locked`.
#pragma once

#include "engine/ordering/streams_in_use.h"
#include "engine/pipeline/tick_needs.h"
#include "late_releases.h"
#include "lifecycle.h"
#include "parked_blocks.h"
#include "placements.h"
#include "pressure_watch.h"

namespace holopool {

struct HeapParts {
  // An inspector gives blocks other addresses than their subheaps do, so look blocks up here.
  Block* block_at(uintptr_t address) const {
    return config.inspector ? placements.block_at(address) : subheaps.block_at(address);
  }
  Block* live_block_around(uintptr_t address) const {
    Block* const block =
        config.inspector ? placements.block_around(address) : subheaps.block_around(address);
    return block && block->state == State::live ? block : nullptr;
  }

  // Tells the ledger and the listeners that a block's allocation has ended.
  void report_free(Block& block) noexcept {
    block.idle_since = ledger.now();
    ledger.freed(block.subheap->counts, block.charge, block.idle_since);
    listeners.tell(&Listener::freed, block);
  }

  HeapConfig config;  // apart from its sizes, it changes only before the first allocation
  Ledger ledger;
  SubheapSet subheaps{config, ledger};
  StreamsInUse streams;
  Reservations reservations;
  Listeners listeners;
  Sleepers sleepers{listeners};
  Lifecycle lifecycle{config, subheaps, ledger, reservations, sleepers};
  LateReleases late_releases{subheaps};
  ParkedBlocks parked;
  Placements placements;
  PressureWatch pressure{ledger, listeners};
  TickNeeds tick_needs;

  // Called with no lock, once for each request that waits for the GPU past `wait_timeout`.
  std::function<void(const Exhausted&)> on_long_wait;
  // Called with no lock, so that the app can drop what it caches before a request fails.
  std::function<void()> on_last_chance;
  bool is_hidden = false;  // see Heap::create_hidden
  size_t cpp_blocks = 0;   // the live blocks that C++ operators asked for
};

}  // namespace holopool
