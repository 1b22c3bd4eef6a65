#include "graphs.h"

#include <system_error>

#include "cuda/captures.h"
#include "engine/erase_where.h"
#include "engine/heap/heap.h"

namespace holopool {
namespace {

// Leaked, since CUDA may destroy graphs while static objects are destroyed.
struct LiveGraphs {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Graph>> by_capture_id;
}& live_graphs = *new LiveGraphs;

// Live graphs whose captures no hook reported. Any of them may still be capturing.
std::atomic<size_t> unreported_graphs{0};

}  // namespace

std::shared_ptr<Graph> Graph::captured_on(void* stream) {
  constexpr unsigned kNoDestructorSync = 1, kMoveReference = 1;
  const std::optional<cuda::Capture> capture = cuda::capture_on(stream);
  if (!capture) return nullptr;
  const auto graph = std::make_shared<Graph>();
  {
    // The lock is not held over the calls below: `on_gone` takes it, on a thread of CUDA's.
    const std::lock_guard guard(live_graphs.mutex);
    const auto [known, is_new] = live_graphs.by_capture_id.emplace(capture->id, graph);
    if (!is_new) return known->second;
    unreported_graphs += graph->is_unreported_ = !cuda::any_capture_reported();
  }
  void *const id = reinterpret_cast<void*>(capture->id), *object = nullptr;
  try {
    CUDA_CHECK(UserObjectCreate, &object, id, on_gone, 1, kNoDestructorSync);
    CUDA_CHECK(GraphRetainUserObject, capture->graph, object, 1, kMoveReference);
  } catch (const Error&) {
    const std::lock_guard guard(live_graphs.mutex);
    live_graphs.by_capture_id.erase(capture->id);
    unreported_graphs -= graph->is_unreported_;
    throw;
  }
  return graph;
}

bool Graph::any_may_be_captured() {
  return cuda::any_capture_reported() || unreported_graphs.load(std::memory_order_relaxed);
}

bool Graph::tell_when_gone(Heap& heap) {
  const std::lock_guard guard(mutex_);
  if (is_gone_) return false;
  const auto is_it = [&](const auto& each) { return each.get() == &heap; };
  if (std::none_of(heaps_.begin(), heaps_.end(), is_it)) heaps_.push_back(heap.shared_from_this());
  return true;
}

// CUDA calls this on a thread that may neither block nor call CUDA, so a new thread releases the
// blocks.
void Graph::on_gone(void* capture_id) {
  std::unique_lock listing(live_graphs.mutex);
  const auto graph = live_graphs.by_capture_id.extract(uintptr_t(capture_id)).mapped();
  unreported_graphs -= graph->is_unreported_;
  listing.unlock();
  const std::lock_guard guard(graph->mutex_);
  graph->is_gone_ = true;
  if (graph->heaps_.empty()) return;
  auto* const heaps = new std::vector(std::exchange(graph->heaps_, {}));
  try {
    std::thread([heaps] {
      for (const auto& heap : *heaps) heap->release_blocks_of_ended_graphs();
      delete heaps;
    }).detach();
  } catch (const std::system_error&) {  // no thread to be had: the next graph's end releases them
  }
}

RequestCapture capture_of(const Request& request, const Stream& stream, int device) {
  if (request.kind == Kind::system) return {};
  void* handle = request.library_stream_captures ? request.library_stream : nullptr;
  if (stream.was_capturing() && stream.handle != cuda::kLegacyStream) handle = stream.handle;
  void* const capturing = handle ? handle : cuda::stream_this_thread_captures();
  if (!capturing || cuda::lost_to_fork()) return {};
  const cuda::Relaxed relaxed(device);
  return {Graph::captured_on(capturing), handle};
}

void give_new_block_to_capture(Block& block, const RequestCapture& capture) {
  const Kind kind = block.subheap->config.kind;
  if (kind == Kind::system) return;
  give_to_graph(block, capture.graph);  // step: asked for in a capture
  block.captured_on = kind == Kind::device ? capture.stream : nullptr;
  block.stream_switch = last_stream_switch();
}

void give_to_graph(Block& block, std::shared_ptr<Graph> graph) {
  if (!graph || belongs_to(block, graph)) return;
  erase_where(block.graphs, [](const auto& each) { return each->is_gone(); });
  block.graphs.push_back(std::move(graph));
}

bool belongs_to(const Block& block, const std::shared_ptr<Graph>& graph) {
  return std::find(block.graphs.begin(), block.graphs.end(), graph) != block.graphs.end();
}

}  // namespace holopool
