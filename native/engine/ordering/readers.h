// Notes who may read a live block without naming a stream for it. The pipeline's graph gives the
// operators downstream of the block's maker, but a block can also reach threads and operators
// outside that graph. So each one that exports, receives or drops the block is noted on it, with
// the streams that its exports name. Call these functions with the heap's lock.
#pragma once

#include "engine/fit/subheap.h"

namespace holopool {

// Notes the ticking operator or, outside a tick, this thread. A thread that only `lets_go` of the
// block counts only if it has had a stream.
[[gnu::noinline]] void note_reader(Block& block, bool lets_go = false);
// A null handle stands for this thread's current stream. Pass `identified` if it is at hand, to
// save CUDA calls.
[[gnu::noinline]] void note_export_stream(Block& block, void* handle, const Stream* identified);
[[gnu::noinline]] void forget_readers(Block& block);

}  // namespace holopool
