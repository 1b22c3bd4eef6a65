// Runs a trace's requests through heaps, in their recorded order. Whether an app fits in a given
// size depends on fragmentation, so `tune` and `replay` ask the real engine, and not a model of it.
// Their heaps have addresses with no memory behind them.
#pragma once

#include <unordered_map>

#include "heap.h"

namespace holopool {

class Replay {
 public:
  struct Replayed {
    std::shared_ptr<Heap> heap;
    bool has_partitions = false;  // an allocation's detail says which requests may share its memory
    std::unordered_map<uint32_t, uintptr_t> addresses{};  // of the live blocks, by serial
    size_t failures = 0;
    uint64_t first_failure_time = 0;
    std::optional<Exhausted> first_failure{};
  };
  ~Replay();

  // A request that fails is counted and left out. Returns false if `stops_at_failure` has ended the
  // replay.
  bool feed(const trace::Record* records, size_t count, bool stops_at_failure);

  // By their numbers in the trace. Records of any other heap are skipped.
  std::map<uint16_t, Replayed> heaps;
};

}  // namespace holopool
