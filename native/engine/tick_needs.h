// The buffers that each operator has had at once, of those that it asked for in one tick.
// Back-pressure plans by them. The heap's lock guards it.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "pipeline.h"
#include "pool.h"

namespace holopool {

class TickNeeds {
 public:
  using Key = std::pair<uint32_t, Kind>;  // an operator's label

  // For a block that has a maker.
  [[gnu::noinline]] void allocated(const Block& block) {
    Entry& entry = entry_of(block);
    if (entry.tick != block.born) note_peak(entry), entry.live.clear(), entry.tick = block.born;
    entry.live.push_back(block.requested);
    entry.risen = true;
  }
  [[gnu::noinline]] void freed(const Block& block) {
    Entry& entry = entry_of(block);
    if (entry.tick != block.born) return;
    note_peak(entry);
    const auto found = std::find(entry.live.begin(), entry.live.end(), block.requested);
    if (found != entry.live.end()) entry.live.erase(found);
  }
  // The largest that each has had, then the largest that it has had beside another, and so on.
  std::map<uint32_t, std::vector<size_t>> seen(Kind kind) {
    std::map<uint32_t, std::vector<size_t>> all;
    for (auto& [key, entry] : entries_)
      if (key.second == kind) note_peak(entry), all[key.first] = entry.most;
    return all;
  }

  bool wanted = false;

 private:
  struct Entry {
    uint64_t tick = 0;
    bool risen = false;
    std::vector<size_t> live, most;
  };
  Entry& entry_of(const Block& block) {
    return entries_[{block.maker->traits.label, block.pool->config.kind}];
  }
  static void note_peak(Entry& entry) {
    if (!std::exchange(entry.risen, false)) return;
    std::sort(entry.live.rbegin(), entry.live.rend());
    entry.most.resize(std::max(entry.most.size(), entry.live.size()));
    for (size_t rank = 0; rank < entry.live.size(); ++rank)
      entry.most[rank] = std::max(entry.most[rank], entry.live[rank]);
  }

  std::map<Key, Entry> entries_;
};

}  // namespace holopool
