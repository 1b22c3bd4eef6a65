// Notes who may read a live block without declaring a stream: each operator or thread that exports,
// receives or drops it, and the streams that its exports name. Call these with the heap's lock.
#pragma once

#include "engine/fit/subheap.h"

namespace holopool {

// For the ticking operator or, outside a tick, this thread. A thread that `lets_go` of the block
// counts only if it has had a stream.
[[gnu::noinline]] void note_reader(Block& block, bool lets_go = false);
// With a null handle, for this thread's current stream. `identified` spares CUDA calls.
[[gnu::noinline]] void note_export_stream(Block& block, void* handle, const Stream* identified);
[[gnu::noinline]] void forget_readers(Block& block);

}  // namespace holopool
