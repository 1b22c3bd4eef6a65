// Runs a trace's requests through heaps, in their order.
#pragma once

#include <unordered_map>

#include "heap.h"

namespace holopool {

class Replay {
 public:
  struct Replayed {
    std::shared_ptr<Heap> heap;
    std::unordered_map<uint32_t, uintptr_t> addresses{};  // by serial
    size_t failures = 0;
    uint64_t first_failure_time = 0;
    std::optional<Exhausted> first_failure{};
  };
  ~Replay();

  // A request that fails is counted and left out. False if `stops_at_failure` has ended it.
  bool feed(const trace::Record* records, size_t count, bool stops_at_failure);

  std::map<uint16_t, Replayed> heaps;  // by their numbers in the trace. The rest are passed over
};

}  // namespace holopool
