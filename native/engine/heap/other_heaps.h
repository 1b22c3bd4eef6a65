// What a request can ask of the process's other heaps, and of the app, before it fails.
//
// Call these functions with the heap's lock. They release it, since no thread may hold two heaps'
// locks, and the app's callbacks must not run under any.
#pragma once

#include "parts.h"

namespace holopool {

struct IdleMemory {
  bool has_gone_back = false;
  bool is_on_its_way = false;  // as it is behind GPU work
};
// For a full device or host: every heap gives back what it has idle there, above its initial size.
[[gnu::noinline]] IdleMemory ask_for_idle_memory(const Subheap& subheap, Wait& wait);
// The seconds for which a request waits for that memory. The other heaps' streams may never finish.
inline double patience_with_other_heaps(const HeapConfig& config) {
  return std::max(1.0, config.wait_timeout);
}

// Runs the pressure callbacks that could make room for the subheap: those of its own heap, of the
// heaps under its shared cap, and of all heaps if `source_is_full`. Returns whether they freed
// anything.
[[gnu::noinline]] bool run_pressure_callbacks(HeapParts& parts, const Subheap& subheap,
                                              bool source_is_full, Wait& wait);

}  // namespace holopool
