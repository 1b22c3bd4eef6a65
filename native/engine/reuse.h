// What a free leaves for the block's next user to wait for: events, a fence, or nothing once the
// device itself has been waited for. Call both with the heap's lock, which the second may let go
// of.
#pragma once

#include "pool.h"
#include "request.h"
#include "streams_in_use.h"

namespace holopool {

// For an address that is freed on a stream. False if that stream could not be used.
bool free_on_stream(Block& block, void* handle, StreamsInUse& streams);

// Ends the block's uses, and covers the readers that never declared themselves.
void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams,
                 HeapLock& lock) noexcept;

}  // namespace holopool
