// Says which operator has how much memory. Attributing a frame to the operator that allocated it
// would blame a camera for a leak in a sink. So an allocation counts under each operator that
// received it and still has it, and under its requester only while there is no such operator.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "charge.h"
#include "kept.h"
#include "tick_use.h"

namespace holopool {

// An amount, and the most that it has been.
struct Gauge {
  size_t now = 0, peak = 0;
  void add(size_t amount) {
    now += amount;
    if (now > peak) peak = now;
  }
  void reset_peak() { peak = now; }
  // The sum of two peaks is the most that both can have reached together.
  void operator+=(const Gauge& other) {
    now += other.now;
    peak += other.peak;
  }
};

// The ticks in which a holder's peak rose. A peak that keeps rising late in a run suggests a leak.
struct Rises {
  uint64_t count = 0;
  uint32_t by = 0;                   // the label of the operator whose ticks they were
  std::array<uint64_t, 6> latest{};  // the numbers of the latest such ticks, oldest first
};

// The part of a holder's memory that stays counted only until a CUDA graph has gone. See
// counting/graph_temporaries.h.
struct ForGraphs {
  Kept kept_besides;  // what the holder keeps, with that part left out
  size_t bytes = 0, blocks = 0;
};

struct HolderCounts {
  Gauge in_use;
  size_t blocks = 0, allocations = 0, waits = 0;
  size_t allocated = 0;  // the bytes that all its allocations asked for
  Rises rises;
  Kept kept;
  std::optional<ForGraphs> for_graphs;
  TickUse in_ticks;
  // The frees that needed a fence because this operator is not known, or its ticks are not watched.
  size_t unknown = 0, unseen = 0;
  size_t device_waits = 0;     // the frees of its blocks that waited for the whole device
  bool hides_streams = false;  // it may read on a stream that `pipeline` would not wait for
};

class Holders {
 public:
  HolderCounts& of(uint32_t label) {
    if (by_label.size() <= label) add_labels_up_to(label);
    return by_label[label];
  }
  void allocated(const Charge& charge) {
    add(charge.requester, charge.size);
    count_request(charge);
  }
  void count_request(const Charge& charge) {
    HolderCounts& counts = by_label[charge.requester];
    ++counts.allocations;
    counts.allocated += charge.requested;
    if (charge.requester) note_made(counts, charge);
  }
  void freed(Charge& charge) {
    of(charge.requester).in_ticks.freed(charge);
    if (charge.holds.empty()) return remove(charge.requester, charge.size);
    uncount(charge);
    charge.holds.clear();
  }

  // Takes the charge out of the counts, applies a change to its holds or its requester, and counts
  // it again. This updates `charge.holder`. When a hold ends, the charge falls back to an earlier
  // holder, as a rule only until Holoscan gets round to its free. That raises no peak.
  template <typename Change>
  void recount(Charge& charge, bool raises_peaks, Change change) {
    // Before the charge is taken out, since it may be one that the ticking operator keeps.
    if (running_operator && running_operator < by_label.size())
      note_kept(by_label[running_operator]);
    uncount(charge);
    change();
    count(charge, raises_peaks);
  }

  void operator+=(const Holders& other);

  std::vector<HolderCounts> by_label;

 private:
  [[gnu::noinline]] void add_labels_up_to(uint32_t label) { by_label.resize(label + 1); }
  void add(uint32_t label, size_t size) {
    HolderCounts& counts = of(label);
    if (label && label == running_operator) note_kept(counts);
    if (counts.in_use.now + size > counts.in_use.peak) note_rise(counts.rises);
    counts.in_use.add(size);
    ++counts.blocks;
  }
  void remove(uint32_t label, size_t size) {
    by_label[label].in_use.now -= size;
    --by_label[label].blocks;
  }
  [[gnu::noinline]] static void note_rise(Rises& rises);
  [[gnu::noinline]] static void note_kept(HolderCounts& counts);
  [[gnu::noinline]] static void note_made(HolderCounts& counts, const Charge& charge);
  void count(Charge& charge, bool raises_peaks);
  [[gnu::noinline]] void uncount(const Charge& charge);
};

}  // namespace holopool
