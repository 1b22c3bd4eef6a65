// How many buffers each operator needs in one tick. Back-pressure admits a frame only if there is
// room for the ticks that it will cause, so this listener learns their needs by watching: for each
// operator, the most buffers that it has had at once, of those that it asked for in one tick. The
// heap's lock guards it.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "engine/fit/subheap.h"
#include "engine/heap/listeners.h"
#include "pipeline.h"

namespace holopool {

// A list of sizes, largest first. Beyond `kMostListed` it keeps only the number of the other sizes
// and the largest of them.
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
    if (found != listed_.end())
      listed_.erase(found);
    else if (others_)
      --others_;
  }
  // Grows this list until each size in the other list has its own entry here that is at least as
  // large.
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

class TickNeeds : public Listener {
 public:
  void allocated(Allocation& allocation) override {
    const Block& block = *allocation.block;
    // What an operator makes as it starts or stops does not recur.
    if (!block.maker || !block.maker->computing()) return;
    OperatorNeeds& needs = needs_of(block);
    if (!needs.first.began || needs.maker.lock() != block.maker)  // the entry is from another run
      needs = {block.maker, {block.born, {}, {}}, {}};
    TickSizes& tick = needs.first.began == block.born ? needs.first : needs.later;
    if (std::exchange(tick.began, block.born) != block.born) tick.live.clear();
    tick.live.add(block.charge.requested);
    tick.most.cover(tick.live);
  }
  void freed(const Block& block) override {
    if (!block.maker) return;
    OperatorNeeds& needs = needs_of(block);
    for (TickSizes* tick : {&needs.first, &needs.later})
      if (tick->began == block.born) tick->live.remove(block.charge.requested);
  }

  // The sizes that one tick needs, by the operator's label. A buffer that is still live long after
  // the first tick was made once and for all, and is left out.
  std::map<uint32_t, std::vector<size_t>> seen(Kind kind) const {
    std::map<uint32_t, std::vector<size_t>> all;
    for (const auto& [key, needs] : by_operator_) {
      const std::shared_ptr<Operator> maker = needs.maker.lock();
      if (key.second != kind || !maker) continue;
      SizeList most = needs.first.most;
      if (maker->ticks() > kLongAfter) most.remove_listed(needs.first.live);
      most.cover(needs.later.most);
      all[key.first] = most.all();
    }
    return all;
  }

 private:
  static constexpr uint64_t kLongAfter = 16;
  struct TickSizes {
    uint64_t began = 0;  // on the tick clock
    SizeList live, most;
  };
  struct OperatorNeeds {
    std::weak_ptr<Operator> maker;
    TickSizes first, later;  // of the ticks in which the operator asked for memory
  };
  OperatorNeeds& needs_of(const Block& block) {
    return by_operator_[{block.maker->traits.label, block.subheap->config.kind}];
  }

  std::map<std::pair<uint32_t, Kind>, OperatorNeeds> by_operator_;
};

}  // namespace holopool
