#include "graph_temporaries.h"

#include <thread>

#include "cuda/captures.h"
#include "engine/gil.h"

namespace holopool {
namespace {

// The graph that this stream is capturing or, failing that, the one that this thread is.
std::shared_ptr<Graph> graph_under_capture(void* stream, int device) {
  try {
    Request request;
    request.library_stream = stream == cuda::kLegacyStream ? nullptr : stream;
    request.library_stream_captures = request.library_stream && cuda::is_capturing(stream);
    return capture_of(request, {}, device).graph;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

void GraphTemporaries::allocating(const CountedAllocation& allocation, void* stream) noexcept {
  release_those_of_ended_graphs();
  if (dropped_.empty()) oldest_since_ = read_clock();
  live_.erase(allocation.address);
  const std::shared_ptr<Graph> graph = graph_under_capture(stream, allocation.device);
  if (!graph) return;
  live_[allocation.address] = graph;
  // As in our pools, a later request in the same capture reuses a temporary of its size.
  auto& by_size = dropped_[graph];
  if (const auto earlier = by_size.find(allocation.size); earlier != by_size.end())
    CountedMemory::of(Counted::cupy).freed(by_size.extract(earlier).mapped());
}

void GraphTemporaries::freeing(uintptr_t address) noexcept {
  const auto known = live_.extract(address);
  if (!known && !cuda::stream_this_thread_captures()) return;
  CountedMemory& counted = CountedMemory::of(Counted::cupy);
  const std::optional<CountedAllocation> allocation = counted.at(address);
  if (!allocation) return;
  const auto graph = known ? known.mapped() : graph_under_capture(nullptr, allocation->device);
  if (!graph || graph->is_gone()) return;
  counted.keep_for_a_graph(address, ++next_address_);
  dropped_[graph].emplace(allocation->size, next_address_);
}

void GraphTemporaries::settle() noexcept {
  // Graphs that have been piling up for longer than this were kept by the app.
  constexpr int64_t kLongestDelay = kSecond;
  constexpr size_t kFewGraphs = 4;
  if (dropped_.size() <= kFewGraphs) return;
  for (const int64_t deadline = oldest_since_ + kLongestDelay; read_clock() < deadline;) {
    release_those_of_ended_graphs();
    if (dropped_.size() <= 1) return CountedMemory::of(Counted::cupy).leave_graphs_out_of_growth();
    Unblocked unblocked;
    unblocked.engage();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void GraphTemporaries::release_those_of_ended_graphs() {
  for (auto each = dropped_.begin(); each != dropped_.end();) {
    const auto& [graph, by_size] = *each;
    if (!graph->is_gone()) {
      ++each;
      continue;
    }
    for (const auto& [size, address] : by_size) CountedMemory::of(Counted::cupy).freed(address);
    each = dropped_.erase(each);
    oldest_since_ = read_clock();
  }
}

}  // namespace holopool
