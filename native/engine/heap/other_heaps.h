// What a request can ask of the process's other heaps, and of the app, before it fails.
//
// Call these functions with the heap's lock. They release it, since no thread may hold two heaps'
// locks, and the app's callbacks must not run under any.
#pragma once

#include "parts.h"

namespace holopool {

// For a full device or host: every heap gives back what it has idle there, above its initial size.
// Returns whether more is still on its way, as it is behind GPU work.
[[gnu::noinline]] bool ask_for_idle_memory(const Subheap& subheap, HeapLock& lock);
// For how many seconds that is worth waiting for. Their streams may be busy for good.
inline double patience_with_other_heaps(const HeapConfig& config) {
  return std::max(1.0, config.wait_timeout);
}

// Runs the pressure callbacks that could make room for the subheap: those of its own heap, of the
// heaps under its shared cap, and of all heaps if `source_is_full`. Returns whether there were any.
[[gnu::noinline]] bool run_pressure_callbacks(HeapParts& parts, const Subheap& subheap,
                                              bool source_is_full, HeapLock& lock);

}  // namespace holopool
