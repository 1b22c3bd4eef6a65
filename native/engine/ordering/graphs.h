// Blocks that belong to CUDA graphs. Each launch of a graph uses the addresses that it captured, so
// such a block stays out of its pool until the app has dropped it and the graph has gone. A user
// object that the graph retains tells us when the graph, its clones, its executables and their
// launches have all ended.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/block.h"

namespace holopool {

class Heap;

// Any thread may call it.
class Graph {
 public:
  // The graph that the stream is capturing, or null.
  static std::shared_ptr<Graph> captured_on(void* stream);
  // Whether a stream may be capturing. If not, a free need not spend a CUDA call on asking.
  static bool any_may_be_captured();

  bool is_gone() const { return is_gone_; }
  // Has the heap's `release_blocks_of_graphs` called when the graph goes. False if it has gone.
  bool tell_when_gone(Heap& heap);

 private:
  static void on_gone(void* capture_id);

  bool is_unreported_ = false;  // no hook told us of its capture
  std::mutex mutex_;
  std::atomic<bool> is_gone_{false};
  std::vector<std::shared_ptr<Heap>> heaps_;
};

// Call these with the heap's lock.
void give_to_graph(Block& block, std::shared_ptr<Graph> graph);
bool belongs_to(const Block& block, const std::shared_ptr<Graph>& graph);

}  // namespace holopool
