// The one place that decides what makes a block safe to reuse.
//
// GPU work may still be queued on a block when the app frees it, even on streams that the app never
// named. A free therefore leaves something for the block's next user to wait for: events on the
// named streams, the ends of its readers' ticks, events on their tied streams, or a fence. If the
// free waited for the whole device, it leaves nothing. ordering.h carries out those decisions.
//
// Call these functions with the heap's lock, which `order_reuse` may release.
#pragma once

#include "engine/fit/subheap.h"
#include "engine/pipeline/pipeline.h"
#include "engine/request.h"
#include "graphs.h"
#include "streams_in_use.h"

namespace holopool {

// Whether the block is still in the tick that asked for it, and no message has left that tick. If
// so, no other operator can have seen the block.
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

// Marks where a named stream's work on the block ends. Where it can, it uses the end of the next
// tick on that stream, which many blocks share. Returns whether the stream may be capturing.
bool mark_use(Block& block, const StreamUse& use, const HeapConfig& config) noexcept;

// The stream on which a new block will first be used, and which can therefore take a block that has
// work queued. Null if the block must have none. `named` is the request's own stream, or null.
const Stream* stream_of_first_use(const Stream* named, const RequestCapture& capture,
                                  const Subheap& subheap, const HeapConfig& config);

// For a block that is freed by its address: marks the stream of the free, if there is one that can
// be used, and decides whether the block may have other readers. `in_its_run` is false once the run
// that allocated the block has ended.
void note_stream_of_free(Block& block, const StreamArgument& stream, const HeapConfig& config,
                         StreamsInUse& streams, bool in_its_run);

// For a block that nobody holds any more: marks its named streams, and covers its unknown readers.
void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams, bool in_its_run,
                 HeapLock& lock) noexcept;

// The rest are in reuse_ties.cpp.
//
// Marks the streams that are tied to the block, apart from the handles that are `covered` already.
// Returns whether the block needs a fence.
[[gnu::noinline]] bool mark_tied_streams(Block& block, UnknownReaders policy,
                                         const std::vector<void*>& covered, bool is_fenced);

// A block that is freed during a capture on one of its streams belongs to that graph.
[[gnu::noinline]] void give_to_capture_on(Block& block, void* handle) noexcept;
[[gnu::noinline]] void give_to_captures_on_tied_streams(Block& block) noexcept;
// For a block that has `captured_on`: whether that capture is still under way, and this thread has
// kept to its stream. If so, all work on the block is in the graph, and none has been queued.
[[gnu::noinline]] bool was_used_only_in_its_capture(const Block& block) noexcept;

}  // namespace holopool
