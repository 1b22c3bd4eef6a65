// The cached blocks of one size and partition. Pending blocks are linked twice: by age, and by the
// stream that can take them with no wait. So a request on a stream finds its own last block in
// constant time.
#pragma once

#include "engine/block.h"
#include "engine/flat_map.h"

namespace holopool {

struct Bin {
  size_t size = 0;
  uint64_t partition = kCommon;
  size_t members = 0;    // the blocks that point here, live ones included
  bool stocked = false;  // whether the cache lists it among the bins that may have blocks

  std::vector<Block*> ready;                   // no work is queued on these; the warmest is last
  Block *oldest = nullptr, *newest = nullptr;  // pending
  size_t pending = 0;
  size_t short_at = 0;           // the fence count when the bin last had no block to give
  Block* next_to_ask = nullptr;  // where the last partial scan of the pending blocks ended
  FlatMap<Block> lanes;          // the newest pending block of each lane

  void add_pending(Block& block) {
    block.in_bin = {newest, nullptr};
    (newest ? newest->in_bin.newer : oldest) = &block;
    newest = &block;
    ++pending;
    if (!block.lane) return;
    block.in_lane = {lanes.find(block.lane), nullptr};
    if (block.in_lane.older) block.in_lane.older->in_lane.newer = &block;
    lanes.set(block.lane, &block);
  }

  void remove_pending(Block& block) {
    --pending;
    if (next_to_ask == &block) next_to_ask = block.in_bin.older;
    (block.in_bin.older ? block.in_bin.older->in_bin.newer : oldest) = block.in_bin.newer;
    (block.in_bin.newer ? block.in_bin.newer->in_bin.older : newest) = block.in_bin.older;
    if (!block.lane) return;
    const auto [older, newer] = block.in_lane;
    if (older) older->in_lane.newer = newer;
    if (newer)
      newer->in_lane.older = older;
    else if (older)
      lanes.set(block.lane, older);
    else
      lanes.erase(block.lane);
  }
};

}  // namespace holopool
