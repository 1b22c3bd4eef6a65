// The part of reuse.h that covers the streams which are tied to a block's readers (see ties.h), and
// the graphs that those streams are capturing. docs/streams.md has the rules as a table.
#include "cuda/captures.h"
#include "graphs.h"
#include "readers.h"
#include "reuse.h"

namespace holopool {
namespace {

// An app that keeps a stream for each frame would need an event on every one at each free. Beyond
// this many, the block waits for the whole device instead.
constexpr size_t kMostStreamsMarked = 256;

class TieMarker {
 public:
  TieMarker(Block& block, UnknownReaders policy, const std::vector<void*>& covered, bool is_fenced)
      : needs_fence(is_fenced || block.needs_fence),
        block_(block),
        follows_pipeline_(policy == UnknownReaders::pipeline),
        covered_(covered) {}

  void mark(StreamTies& reader) {
    if (reader.is_empty()) return;
    static thread_local std::vector<StreamTies::Tie> ties;
    needs_fence |= !reader.list_since(block_.born, ties);
    // The ticking operator's events can wait for the end of its tick, and so serve many blocks.
    const bool at_once = !ticking || ticking->ties.get() != &reader;
    size_t marked = 0;
    for (auto tie = ties.rbegin(); tie != ties.rend(); ++tie) {
      if (follows_pipeline_ && !tie->was_current) continue;
      TiedStream& stream = *tie->stream;
      if (is_left_to_a_fence(stream))
        needs_fence |= tie->used_since(block_.born) && !is_covered(stream);
      else if (stream.has_ended() || ++marked <= kMostStreamsMarked)
        mark(stream, at_once);  // step: tied stream
      else
        wait_for_device_later(stream.events->stream.device);  // step: many streams
    }
    ties.clear();
  }

  void mark_export_streams() {
    for (const auto& stream : block_.export_streams) {
      if (is_left_to_a_fence(*stream))
        needs_fence |= !is_covered(*stream);
      else
        mark(*stream, true);  // step: export stream
    }
    for (const Stream& stream : block_.untouchable_streams)
      ordering().mark_later(block_, stream.id, stream.device);  // step: untouchable stream
  }

  bool needs_fence;

 private:
  Ordering& ordering() { return block_.subheap->ordering; }

  bool is_left_to_a_fence(const TiedStream& stream) const {
    const OperatorStream& events = *stream.events;
    return events.blocking && events.stream.device == block_.subheap->device &&
           (needs_fence || !follows_pipeline_);
  }

  // An ended stream's handle may belong to another stream by now.
  bool is_covered(const TiedStream& stream) const {
    return !stream.has_ended() &&
           std::find(covered_.begin(), covered_.end(), stream.handle()) != covered_.end();
  }

  void mark(TiedStream& stream, bool at_once) {
    if (is_covered(stream)) return;
    const auto is_marked = [&](const Mark& mark) {
      return mark.tick && mark.tick->on == stream.events && mark.tick->time() > started_;
    };
    if (std::any_of(block_.marks.begin(), block_.marks.end(), is_marked)) return;
    std::shared_ptr<TickEnd> end = stream.end_of_work(at_once);
    if (!end)
      needs_fence = true;
    else if (end->time() > block_.born)
      ordering().mark(block_, std::move(end));
  }

  void wait_for_device_later(int device) {
    if (devices_awaited_ >> device & 1) return;
    devices_awaited_ |= uint64_t{1} << device;
    ordering().mark_later(block_, 0, device);
  }

  Block& block_;
  const bool follows_pipeline_;
  const std::vector<void*>& covered_;
  const uint64_t started_ = tick_clock;
  uint64_t devices_awaited_ = 0;
};

}  // namespace

bool mark_tied_streams(Block& block, UnknownReaders policy, const std::vector<void*>& covered,
                       bool is_fenced) {
  TieMarker marker(block, policy, covered, is_fenced);
  marker.mark_export_streams();
  for (const auto& reader : block.readers) marker.mark(*reader);  // step: noted reader
  if (!block.maker) {
    if (ticking) marker.mark(*ticking->ties);
    return marker.needs_fence;
  }
  for_each_reader(block, [&](Operator& reader) {
    if (!reader.ties->is_empty() && reader.has_run_since(block.born)) marker.mark(*reader.ties);
  });
  return marker.needs_fence;
}

void give_to_capture_on(Block& block, void* handle) noexcept {
  try {
    const cuda::Relaxed relaxed(block.subheap->device);
    give_to_graph(block, Graph::captured_on(handle));  // step: freed in a capture
  } catch (const Error&) {  // the capture has failed, and so gives no graph
  }
}

// A frame that another thread frees meanwhile is from an earlier tick, and is no part of the graph.
void give_to_captures_on_tied_streams(Block& block) noexcept {
  if (cuda::only_other_threads_capture()) return;
  try {
    if (const auto stream = block.own_stream ? TiedStream::find(block.own_stream) : nullptr)
      give_to_graph(block, stream->graph());
    for (const auto& stream : block.export_streams) give_to_graph(block, stream->graph());
  } catch (const Error&) {  // the capture has failed, and so gives no graph
  }
}

bool was_used_only_in_its_capture(const Block& block) noexcept {
  if (block.stream_switch != last_stream_switch()) return false;  // step: other stream in capture
  try {
    const cuda::Relaxed relaxed(block.subheap->device);
    if (!block.uses.empty()) return belongs_to(block, Graph::captured_on(block.captured_on));
    const auto stream = TiedStream::find(block.captured_on);
    return stream && belongs_to(block, stream->graph());
  } catch (const Error&) {
    return false;
  }
}

}  // namespace holopool
