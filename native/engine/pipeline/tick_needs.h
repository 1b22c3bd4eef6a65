// The buffers that each operator has had at once, of those that it asked for in one tick.
// Back-pressure plans by them. The heap's lock guards it.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "engine/fit/subheap.h"
#include "pipeline.h"

namespace holopool {

// Sizes, largest first. Past a few, it keeps only their number and the largest of them.
class SizeList {
 public:
  void add(size_t size) {
    listed_.insert(std::lower_bound(listed_.begin(), listed_.end(), size, std::greater()), size);
    if (listed_.size() <= kMostListed) return;
    ++others_;
    largest_other_ = std::max(largest_other_, listed_.back());
    listed_.pop_back();
  }
  void remove(size_t size) {
    const auto found = std::find(listed_.begin(), listed_.end(), size);
    if (found != listed_.end()) return void(listed_.erase(found));
    others_ -= others_ > 0;
  }
  // So that each of the other's has one here that is as large.
  void cover(const SizeList& other) {
    listed_.resize(std::max(listed_.size(), other.listed_.size()));
    for (size_t rank = 0; rank < other.listed_.size(); ++rank)
      listed_[rank] = std::max(listed_[rank], other.listed_[rank]);
    others_ = std::max(others_, other.others_);
    largest_other_ = std::max(largest_other_, other.largest_other_);
  }
  void remove_listed(const SizeList& other) {
    for (size_t size : other.listed_) remove(size);
    others_ -= std::min(others_, other.others_);
  }
  void clear() {
    listed_.clear();
    others_ = largest_other_ = 0;
  }
  std::vector<size_t> all() const {
    std::vector<size_t> sizes = listed_;
    sizes.resize(sizes.size() + others_, largest_other_);
    return sizes;
  }

 private:
  static constexpr size_t kMostListed = 64;
  std::vector<size_t> listed_;
  size_t others_ = 0, largest_other_ = 0;
};

class TickNeeds {
 public:
  // For a block that has a maker. What is made as an operator starts or stops does not recur.
  [[gnu::noinline]] void allocated(const Block& block) {
    if (!block.maker->computing()) return;
    Entry& entry = entry_of(block);
    if (!entry.first.tick || entry.maker.lock() != block.maker)  // of another run
      entry = {block.maker, {block.born, {}, {}}, {}};
    Tick& tick = entry.first.tick == block.born ? entry.first : entry.later;
    if (std::exchange(tick.tick, block.born) != block.born) tick.live.clear();
    tick.live.add(block.requested);
    tick.most.cover(tick.live);
  }
  [[gnu::noinline]] void freed(const Block& block) {
    Entry& entry = entry_of(block);
    for (Tick* tick : {&entry.first, &entry.later})
      if (tick->tick == block.born) tick->live.remove(block.requested);
  }

  // By operators' labels. What is still live long after a first tick was made once, for good.
  std::map<uint32_t, std::vector<size_t>> seen(Kind kind) const {
    std::map<uint32_t, std::vector<size_t>> all;
    for (const auto& [key, entry] : entries_) {
      const std::shared_ptr<Operator> maker = entry.maker.lock();
      if (key.second != kind || !maker) continue;
      SizeList most = entry.first.most;
      if (maker->ticks() > kLongAfter) most.remove_listed(entry.first.live);
      most.cover(entry.later.most);
      all[key.first] = most.all();
    }
    return all;
  }

  bool wanted = false;

 private:
  static constexpr uint64_t kLongAfter = 16;
  struct Tick {
    uint64_t tick = 0;
    SizeList live, most;
  };
  struct Entry {
    std::weak_ptr<Operator> maker;
    Tick first, later;  // of those in which it asked for any
  };
  Entry& entry_of(const Block& block) {
    return entries_[{block.maker->traits.label, block.subheap->config.kind}];
  }

  std::map<std::pair<uint32_t, Kind>, Entry> entries_;
};

}  // namespace holopool
