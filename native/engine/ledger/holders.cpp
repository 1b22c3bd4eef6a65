#include "holders.h"

#include <algorithm>

#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

// An operator that sends on a view of its input has the input for as long as the view lives.
bool passed_on(const Hold& earlier, const Hold& later) {
  return earlier.by && later.by && earlier.by != later.by && earlier.by->sends_to(*later.by);
}

}  // namespace

void Holders::note_rise(HolderCounts& counts) {
  Rises& rises = counts.rises;
  if (!ticking || rises.latest.back() == ticking->ticks()) return;
  std::rotate(rises.latest.begin(), rises.latest.begin() + 1, rises.latest.end());
  rises.latest.back() = ticking->ticks();
  rises.by = ticking->traits.label;
  ++rises.count;
}

void Holders::count(Block& block) {
  block.holder = block.requester;
  if (block.holds.empty()) return add(block.requester, block);
  for (auto hold = block.holds.rbegin(); hold != block.holds.rend(); ++hold) {
    hold->counted = std::none_of(block.holds.rbegin(), hold, [&](const Hold& later) {
      return later.label == hold->label || passed_on(*hold, later);
    });
    if (hold->counted) add(block.holder = hold->label, block);
  }
}

void Holders::uncount(const Block& block) {
  if (block.holds.empty()) remove(block.requester, block);
  for (const Hold& hold : block.holds)
    if (hold.counted) remove(hold.label, block);
}

void Holders::add_hold(Block& block, const Hold& hold) {
  uncount(block);
  block.holds.push_back(hold);
  count(block);
}

void Holders::end_hold(Block& block, uint64_t number) {
  const auto hold = std::find_if(block.holds.begin(), block.holds.end(),
                                 [&](const Hold& each) { return each.number == number; });
  if (hold != block.holds.end()) {
    uncount(block);
    block.holds.erase(hold);
    count(block);
  }
}

void Holders::relabel(Block& block, uint32_t requester) {
  uncount(block);
  block.requester = requester;
  count(block);
}

void Holders::operator+=(const Holders& other) {
  for (size_t label = 0; label < other.by_label.size(); ++label) {
    const HolderCounts& more = other.by_label[label];
    HolderCounts& sum = of(label);
    sum.in_use += more.in_use;
    sum.blocks += more.blocks;
    sum.allocations += more.allocations;
    sum.waits += more.waits;
    sum.hides_streams |= more.hides_streams;
    if (more.rises.latest[0] >= sum.rises.latest[0]) sum.rises = more.rises;
    sum.unknown += more.unknown;
    sum.unseen += more.unseen;
    sum.device_waits += more.device_waits;
  }
}

}  // namespace holopool
