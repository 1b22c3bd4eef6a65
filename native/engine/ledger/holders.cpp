#include "holders.h"

#include <algorithm>

#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

// An operator that sends on a view of its input keeps its hold for as long as the view lives. The
// bytes should then count only under the operator downstream.
bool passed_on(const Hold& earlier, const Hold& later) {
  return earlier.by && later.by && earlier.by != later.by && earlier.by->sends_to(*later.by);
}

}  // namespace

void Holders::note_rise(Rises& rises) {
  if (!ticking || rises.latest.back() == ticking->ticks()) return;
  std::rotate(rises.latest.begin(), rises.latest.begin() + 1, rises.latest.end());
  rises.latest.back() = ticking->ticks();
  rises.by = ticking->traits.label;
  ++rises.count;
}

void Holders::note_kept(HolderCounts& counts) {
  if (!ticking || !ticking->computing()) return;
  counts.kept.note(ticking->ticks(), counts.in_use.now, counts.blocks);
  if (auto& part = counts.for_graphs)
    part->kept_besides.note(ticking->ticks(), counts.in_use.now - part->bytes,
                            counts.blocks - part->blocks);
}

void Holders::note_made(HolderCounts& counts, const Charge& charge) {
  if (ticking)
    counts.in_ticks.made(charge, ticking->tick_began(), ticking->computing() * ticking->ticks());
}

void Holders::count(Charge& charge, bool raises_peaks) {
  const auto count_under = [&](uint32_t label) {
    if (raises_peaks) return add(label, charge.size);
    of(label).in_use.now += charge.size;
    ++of(label).blocks;
  };
  charge.holder = charge.requester;
  if (charge.holds.empty()) return count_under(charge.requester);
  for (auto hold = charge.holds.begin(); hold != charge.holds.end(); ++hold) {
    hold->counted = std::none_of(charge.holds.begin(), hold, [&](const Hold& later) {
      return later.label == hold->label || passed_on(*hold, later);
    });
    if (!hold->counted) continue;
    charge.holder = hold->label;
    count_under(hold->label);
  }
}

void Holders::uncount(const Charge& charge) {
  if (charge.holds.empty()) remove(charge.requester, charge.size);
  for (const Hold& hold : charge.holds)
    if (hold.counted) remove(hold.label, charge.size);
}

void Holders::operator+=(const Holders& other) {
  for (size_t label = 0; label < other.by_label.size(); ++label) {
    const HolderCounts& more = other.by_label[label];
    HolderCounts& sum = of(label);
    sum.in_use += more.in_use;
    sum.blocks += more.blocks;
    sum.allocations += more.allocations;
    sum.allocated += more.allocated;
    sum.waits += more.waits;
    sum.in_ticks += more.in_ticks;
    sum.hides_streams |= more.hides_streams;
    if (more.rises.latest[0] >= sum.rises.latest[0]) sum.rises = more.rises;
    if (more.kept.latest_bytes >= sum.kept.latest_bytes) sum.kept = more.kept;
    sum.unknown += more.unknown;
    sum.unseen += more.unseen;
    sum.device_waits += more.device_waits;
  }
}

}  // namespace holopool
