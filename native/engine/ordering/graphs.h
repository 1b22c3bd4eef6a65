// Blocks that belong to CUDA graphs. Each launch of a graph uses the addresses that it captured, so
// such a block must stay out of its subheap until the app has dropped it and the graph has gone. A
// CUDA user object that the graph retains tells us when the graph, its clones, its executables and
// their launches have all ended. heap/parked_blocks.h keeps the blocks meanwhile.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/request.h"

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
  // Arranges a call of the heap's `release_blocks_of_ended_graphs` when the graph goes. Returns
  // false if the graph has gone already.
  bool tell_when_gone(Heap& heap);

 private:
  static void on_gone(void* capture_id);

  bool is_unreported_ = false;  // no hook told us of its capture
  std::mutex mutex_;
  std::atomic<bool> is_gone_{false};
  std::vector<std::shared_ptr<Heap>> heaps_;
};

// The capture that a request belongs to.
struct RequestCapture {
  std::shared_ptr<Graph> graph;  // null if there is none
  void* stream = nullptr;        // null if the request is not on the capturing stream itself
};
// That is the capture on the request's stream or, failing that, the capture that its thread began.
[[gnu::noinline]] RequestCapture capture_of(const Request& request, const Stream& stream,
                                            int device);

// Call these with the heap's lock.
[[gnu::noinline]] void give_new_block_to_capture(Block& block, const RequestCapture& capture);
void give_to_graph(Block& block, std::shared_ptr<Graph> graph);
bool belongs_to(const Block& block, const std::shared_ptr<Graph>& graph);

}  // namespace holopool
