// What a free leaves for the block's next user to wait for: events, the ends of ticks, a fence, or
// nothing once the device itself has been waited for. Call these with the heap's lock, which
// `order_reuse` may let go of.
#pragma once

#include "pool.h"
#include "request.h"
#include "streams_in_use.h"

namespace holopool {

// Whether the ends of its readers' ticks stand in for a fence.
bool follows_pipeline(const Block& block, const HeapConfig& config);

// Ends a use of a stream, where it can with the end of the next tick on that stream.
void mark_use(Block& block, const Use& use, const HeapConfig& config) noexcept;

// For an address that is freed on a stream. False if that stream could not be used.
bool free_on_stream(Block& block, void* handle, StreamsInUse& streams);

// Ends the block's uses, and covers the readers that never declared themselves.
void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams, bool in_its_run,
                 HeapLock& lock) noexcept;

}  // namespace holopool
