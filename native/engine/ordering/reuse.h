// What a free leaves for the block's next user to wait for: events, the ends of ticks, a fence, or
// nothing once the device itself has been waited for. Call these with the heap's lock, which
// `order_reuse` may let go of.
#pragma once

#include "engine/fit/subheap.h"
#include "engine/pipeline/pipeline.h"
#include "engine/request.h"
#include "streams_in_use.h"

namespace holopool {

// No message has left the tick that asked for it, so no other operator can have seen it.
inline bool never_sent(const Block& block) {
  return ticking == block.maker.get() && ticking->tick_began() == block.born &&
         !ticking->traits.sends_early();  // step: sent early
}

// Calls `visit` for each operator that may have seen a block that has a maker.
template <typename Visit>
void for_each_reader(const Block& block, Visit visit) {
  if (never_sent(block)) return visit(*block.maker);
  for (Operator* reader : block.maker->readers) visit(*reader);
  if (ticking && !block.maker->sends_to(*ticking)) visit(*ticking);  // step: freeing operator
}

// Whether the ends of its readers' ticks stand in for a fence.
bool follows_pipeline(const Block& block, const HeapConfig& config);

// Ends a use of a stream, where it can with the end of the next tick on that stream. Returns
// whether the stream may be capturing.
bool mark_use(Block& block, const Use& use, const HeapConfig& config) noexcept;

// For an address that is freed on a stream. False if that stream could not be used.
bool free_on_stream(Block& block, void* handle, StreamsInUse& streams);

// Ends the block's uses, and covers the readers that never declared themselves.
void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams, bool in_its_run,
                 HeapLock& lock) noexcept;

// Marks the streams that are tied to the block, apart from the handles that are `covered` already.
// Returns whether it needs a fence.
[[gnu::noinline]] bool mark_tied_streams(Block& block, UnknownReaders policy,
                                         const std::vector<void*>& covered, bool is_fenced);

// A block that is freed during a capture on one of its streams belongs to that graph.
[[gnu::noinline]] void give_to_capture_on(Block& block, void* handle) noexcept;
[[gnu::noinline]] void give_to_captures_on_tied_streams(Block& block) noexcept;
// For a block that has `captured_on`: whether that capture is still under way, and this thread has
// kept to its stream. Then no work on the block has been queued, but in the graph.
[[gnu::noinline]] bool was_used_only_in_its_capture(const Block& block) noexcept;

}  // namespace holopool
