#include "readers.h"

#include "cuda/captures.h"
#include "engine/erase_where.h"
#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

constexpr size_t kMostUntouchable = 16;

// A long-lived buffer may be exported to a new stream for each frame, so finished streams are
// dropped from the list as new ones join.
void add_export_stream(Block& block, std::shared_ptr<TiedStream> stream) {
  auto& streams = block.export_streams;
  if (std::find(streams.begin(), streams.end(), stream) != streams.end()) return;
  erase_where(streams, [&](const auto& each) {
    const TiedStream::Outcome outcome = each->outcome();
    block.needs_fence |= outcome == TiedStream::Outcome::ended_with_no_event;
    return outcome != TiedStream::Outcome::may_have_work;
  });
  streams.push_back(std::move(stream));
}

// A long-lived buffer may be read on a new thread for each frame. A thread that has ended will use
// no further stream, so its streams can replace it in the block's lists.
void keep_only_the_streams_of_ended_threads(Block& block) {
  erase_where(block.readers, [&](const auto& reader) {
    if (!reader->thread_has_ended) return false;
    std::vector<StreamTies::Tie> ties;
    block.needs_fence |= !reader->list_since(block.born, ties);
    for (StreamTies::Tie& tie : ties) add_export_stream(block, std::move(tie.stream));
    return true;
  });
}

// An app exports to the same few streams in frame after frame, so CUDA's answers are cached.
bool is_blocking(const Stream& stream) {
  static thread_local std::array<std::pair<uint64_t, bool>, 16> answers{};
  auto& [id, answer] = answers[stream.id % answers.size()];
  if (id == stream.id) return answer;
  unsigned flags = 0;
  const cuda::OnDevice on_device(stream.device);
  CUDA_CHECK(StreamGetFlags, stream.handle, &flags);
  id = stream.id;
  return answer = !(flags & cuda::kStreamNonBlocking);
}

// Nothing will tell us when this stream is destroyed, so this is the last touch of its handle.
void note_untouchable_stream(Block& block, const Stream& stream) {
  if (stream.was_capturing()) return;  // the export's work goes into the graph
  auto& streams = block.untouchable_streams;
  const auto is_it = [&](const Stream& each) { return each.id == stream.id; };
  if (std::any_of(streams.begin(), streams.end(), is_it)) return;
  if (is_blocking(stream) && stream.device == block.subheap->device) {
    block.needs_fence = true;
  } else if (streams.size() < kMostUntouchable || streams.back().device != stream.device) {
    streams.push_back(stream);
  } else {
    streams.back().id = 0;  // no stream has this id, so the whole device will be waited for
  }
}

}  // namespace

void note_reader(Block& block, bool lets_go) {
  if (block.subheap->config.kind == Kind::system || (lets_go && is_collecting_garbage)) return;
  if (block.captured_on && block.stream_switch != last_stream_switch()) block.captured_on = nullptr;
  if (ticking && ticking == block.maker.get()) return;
  std::shared_ptr<StreamTies> reader = StreamTies::of_the_caller(!lets_go);
  if (!reader || (lets_go && reader->is_empty())) return;
  if (std::find(block.readers.begin(), block.readers.end(), reader) != block.readers.end()) return;
  keep_only_the_streams_of_ended_threads(block);
  block.readers.push_back(std::move(reader));
  block.has_readers = true;
}

void note_export_stream(Block& block, void* handle, const Stream* identified) {
  const bool is_named_by_the_consumer = handle;
  if (!handle) handle = current_stream();
  if (!handle || handle == cuda::kLegacyStream || block.subheap->config.kind == Kind::system)
    return;
  if (handle != block.captured_on) block.captured_on = nullptr;
  const auto is_named = [&](const StreamUse& use) { return use.stream.handle == handle; };
  const bool is_covered = (ticking && ticking->stream_with(handle)) ||
                          (handle != cuda::kPerThreadStream &&
                           std::any_of(block.uses.begin(), block.uses.end(), is_named));
  if (is_covered && handle != cuda::stream_this_thread_captures()) return;
  block.has_readers = true;
  if (handle == cuda::kPerThreadStream)
    block.needs_fence = true;
  else if (auto stream = TiedStream::find(handle))
    add_export_stream(block, std::move(stream));
  else if (is_named_by_the_consumer)
    note_untouchable_stream(block, identified ? *identified
                                              : block.subheap->ordering.identify_and_catch_up(
                                                    handle, block.subheap->device));
}

void forget_readers(Block& block) {
  block.readers.clear();
  block.export_streams.clear();
  block.untouchable_streams.clear();
  block.has_readers = block.needs_fence = false;
}

}  // namespace holopool
