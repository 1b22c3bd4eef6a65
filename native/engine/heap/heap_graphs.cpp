// A heap's part in CUDA graphs: it parks their blocks, lets a capture reuse its own temporaries,
// and raises the fences that a capture would put off. graphs.h says why.
#include "cuda/captures.h"
#include "engine/ordering/reuse.h"
#include "engine/ordering/ties.h"
#include "heap.h"

namespace holopool {

// A request belongs to the capture on its stream or, failing that, to its thread's.
Heap::Capturing Heap::capture_for(const Request& request, const Stream& stream) const {
  if (!uses_cuda() || request.kind == Kind::system) return {};
  void* handle = request.library_stream_captures ? request.library_stream : nullptr;
  if (stream.was_capturing() && stream.handle != cuda::kLegacyStream) handle = stream.handle;
  void* const capturing = handle ? handle : cuda::stream_this_thread_captures();
  if (!capturing || cuda::lost_to_fork()) return {};
  const cuda::Relaxed relaxed(device());
  return {Graph::captured_on(capturing), handle};
}

// The graph runs a stream's work in order, so that stream's earlier temporary is free by then.
Block* Heap::take_from_capture(Subheap& subheap, size_t size, const Capturing& capturing) {
  // CuPy's own pool gives a stream's temporaries to its next capture too. Where we stand in for it
  // with no cap, an app that captures on every frame must not need more memory than that.
  const bool as_cupy_does =
      subheap.config.keeps_slabs && !shared_ && !parts_.config.raise_cap_on_failure;
  auto& parked = parts_.parked;
  for (size_t at = parked.size(); capturing.stream && at--;) {
    Block& block = *parked[at];
    if (block.captured_on != capturing.stream || block.subheap != &subheap || block.size < size ||
        (block.placed && block.requested != size) ||
        subheap.block_size_for(block.requested) != subheap.block_size_for(size) ||
        (!as_cupy_does && !belongs_to(block, capturing.graph)))  // step: same capture
      continue;
    parked.erase(parked.begin() + at);
    count_as_freed(block);
    ++subheap.counts.cache_hits;
    return &block;
  }
  return nullptr;
}

bool Heap::park(Block& block) {
  bool has_a_graph = false;
  for (const auto& graph : block.graphs) has_a_graph |= graph->tell_when_gone(*this);
  if (!has_a_graph) return false;
  parts_.parked.push_back(&block);
  parts_.parked_was_awaited = false;
  try {
    block.subheap->ordering.raise_fence();  // its next user may be a capture, which cannot
  } catch (const Error&) {                  // that request tries again, and reports it
  }
  return true;
}

void Heap::release_blocks_of_graphs() noexcept {
  HeapLock lock(mutex_);
  auto& parked = parts_.parked;
  const auto kept = std::stable_partition(parked.begin(), parked.end(), [](const Block* block) {
    return std::any_of(block->graphs.begin(), block->graphs.end(),
                       [](const auto& graph) { return !graph->is_gone(); });
  });
  const std::vector<Block*> released(kept, parked.end());
  parked.erase(kept, parked.end());
  for (Block* block : released) give_back(*block, lock);
}

// CUDA reports a graph's end some time after the app has destroyed it, and nothing tells such a
// graph from one that is to stay. So a request that can wait gives it `wait_timeout`. Those that
// are made for every frame, and may be refused, give each parked block one moment.
bool Heap::awaits_a_graph(const Subheap& subheap, double waited, WaitPolicy policy) {
  constexpr double kMomentForAGraph = 0.05;  // seconds
  const bool is_patient = policy == WaitPolicy::by_policy && !parts_.config.raise_cap_on_failure;
  const std::vector<Subheap*>& rivals = parts_.subheaps.rivals_of(subheap);
  const bool shares_cap = subheap.budget.total_room() < subheap.budget.own_room();
  const auto may_help = [&](const Block* block) {
    return block->subheap == &subheap ||
           (shares_cap && std::find(rivals.begin(), rivals.end(), block->subheap) != rivals.end());
  };
  bool awaits = false;
  for (Heap* heap : shared_ ? shared_->heaps : std::vector{this}) {
    Parts& parts = heap->parts_;
    if (std::none_of(parts.parked.begin(), parts.parked.end(), may_help)) continue;
    if (is_patient) return waited < std::max(kMomentForAGraph, parts_.config.wait_timeout);
    parts.parked_was_awaited |= waited >= kMomentForAGraph;
    awaits |= !parts.parked_was_awaited;
  }
  return awaits;
}

bool Heap::prepare_for_capture(void* stream) {
  HeapLock lock(mutex_);
  if (!uses_cuda()) return false;
  for (Subheap* subheap : parts_.subheaps)
    if (subheap->counts.pending &&
        (subheap->config.fixed || subheap->budget.room() < subheap->counts.pending))
      subheap->ordering.raise_fence();  // step: fence before a capture
  return parts_.streams.names(stream);
}

void Heap::raise_fences_put_off() {
  HeapLock lock(mutex_);
  for (Subheap* subheap : parts_.subheaps)
    if (subheap->ordering.fence_was_put_off())
      subheap->ordering.raise_fence();  // step: put-off fence
}

}  // namespace holopool
