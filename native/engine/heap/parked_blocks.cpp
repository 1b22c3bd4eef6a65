#include "parked_blocks.h"

#include "parts.h"

namespace holopool {

bool ParkedBlocks::park(Block& block, Heap& heap) {
  bool has_a_graph = false;
  for (const auto& graph : block.graphs) has_a_graph |= graph->tell_when_gone(heap);
  if (!has_a_graph) return false;
  blocks_.push_back(&block);
  were_awaited_ = false;
  try {
    // The block's next user may be a capture, and no fence can be raised during one.
    block.subheap->ordering.raise_fence();
  } catch (const Error&) {  // the next request tries again, and reports the error
  }
  return true;
}

std::vector<Block*> ParkedBlocks::take_those_of_ended_graphs() {
  const auto kept = std::stable_partition(blocks_.begin(), blocks_.end(), [](const Block* block) {
    return std::any_of(block->graphs.begin(), block->graphs.end(),
                       [](const auto& graph) { return !graph->is_gone(); });
  });
  std::vector<Block*> released(kept, blocks_.end());
  blocks_.erase(kept, blocks_.end());
  return released;
}

// A graph runs one stream's work in order, so that stream's earlier temporary is free by then.
Block* ParkedBlocks::take_temporary(const Subheap& subheap, size_t size,
                                    const RequestCapture& capture) {
  for (size_t at = blocks_.size(); capture.stream && at--;) {
    Block& block = *blocks_[at];
    const size_t requested = block.charge.requested;
    const bool fits = block.subheap == &subheap && block.size >= size &&
                      (!block.placed || requested == size) &&
                      subheap.block_size_for(requested) == subheap.block_size_for(size);
    if (!fits || block.captured_on != capture.stream) continue;
    if (!belongs_to(block, capture.graph)) continue;  // step: same capture
    blocks_.erase(blocks_.begin() + at);
    return &block;
  }
  return nullptr;
}

// CUDA reports a graph's end some time after the app has destroyed it, and nothing tells such a
// graph from one that is to stay. So a request that can wait gives the graph `wait_timeout`.
// Requests that may be refused come with every frame, so they give each parked block one moment.
bool ParkedBlocks::are_worth_waiting_for(HeapParts& parts, const Subheap& subheap, double waited,
                                         WaitPolicy policy) {
  constexpr double kMomentForAGraph = 0.05;  // seconds
  const HeapConfig& config = parts.config;
  const bool is_patient = policy == WaitPolicy::by_policy && !config.raise_cap_on_failure;
  const std::vector<Subheap*>& rivals = parts.subheaps.rivals_of(subheap);
  const bool competes = subheap.budget.is_bound_by_total_cap();
  const auto may_help = [&](const Block* block) {
    return block->subheap == &subheap ||
           (competes && std::find(rivals.begin(), rivals.end(), block->subheap) != rivals.end());
  };
  bool waits = false;
  for (HeapParts* heap : config.shared ? config.shared->heaps : std::vector{&parts}) {
    ParkedBlocks& parked = heap->parked;
    if (std::none_of(parked.blocks_.begin(), parked.blocks_.end(), may_help)) continue;
    if (is_patient) return waited < std::max(kMomentForAGraph, config.wait_timeout);
    parked.were_awaited_ |= waited >= kMomentForAGraph;
    waits |= !parked.were_awaited_;
  }
  return waits;
}

}  // namespace holopool
