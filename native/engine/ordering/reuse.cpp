#include "reuse.h"

#include "graphs.h"
#include "readers.h"

namespace holopool {
namespace {

[[gnu::noinline]] bool wait_unlocked(Block& block, int device, DeviceWait how, HeapLock& lock) {
  bool waited = false;
  lock.unlocked([&] { waited = Ordering::wait_for_device(device, how); });
  if (waited) block.subheap->ordering.clear(block, device);
  return waited;
}

// Gives the block to the capture on a named stream, with one exception. The maker's stream may be
// capturing its next tick when a receiver frees an earlier frame, which is no part of that graph.
void give_to_capture_of(Block& block, const StreamUse& use) {
  const bool is_an_earlier_frame = block.maker && ticking != block.maker.get() &&
                                   use.stream.id == block.origin &&
                                   block.maker->has_begun_a_tick_since(block.born);
  if (!is_an_earlier_frame) give_to_capture_on(block, use.stream.handle);
}

// A real free waits only for the block's own device, so this waits for any other device that used
// the block. Returns false if such a wait failed.
[[gnu::noinline]] bool prepare_real_free(Block& block, StreamsInUse& streams, HeapLock& lock) {
  Subheap& subheap = *block.subheap;
  std::vector<int> others;
  for (const StreamUse& use : block.uses)
    if (use.stream.device != subheap.device) others.push_back(use.stream.device);
  for (const Mark& mark : block.marks)
    if (mark.device != subheap.device) others.push_back(mark.device);
  for (int device : others)
    if (!wait_unlocked(block, device, DeviceWait::as_free, lock)) return false;
  streams.end_where(block, [](Block& block, const StreamUse& use) {
    if (Graph::any_may_be_captured() || !ticking || !ticking->stream_with(use.stream.handle))
      give_to_capture_of(block, use);
    return true;
  });
  subheap.ordering.clear(block, subheap.device);
  return true;
}

// No app can rely on a wait when system memory is freed, since `delete` never gave one.
bool is_on_gpu(const Block& block, const HeapConfig& config) {
  return config.cuda && block.subheap->config.kind != Kind::system;
}

[[gnu::noinline]] void mark_ticks_of(Operator& reader, Block& block) {
  static thread_local std::vector<std::shared_ptr<TickEnd>> ends;
  reader.add_ends(block.born, block.subheap->device, ends);
  for (auto& end : ends) block.subheap->ordering.mark(block, std::move(end));  // step: tick ends
  ends.clear();
}

// Marks the ends of the readers' ticks. Returns false if a fence is needed too.
[[gnu::noinline]] bool mark_ticks(Block& block, UnknownReaders policy) {
  if (!block.unknown_readers && never_sent(block)) return true;
  bool covered = true;
  for_each_reader(block, [&](Operator& reader) {
    mark_ticks_of(reader, block);
    covered &= reader.is_watched();                                      // step: unwatched reader
    covered &= policy == UnknownReaders::pipeline || reader.is_known();  // step: unknown reader
  });
  return covered;
}

void mark_what_a_fence_misses(Block& block) {
  for_each_reader(block, [&](Operator& reader) {
    if (reader.escapes_fences()) mark_ticks_of(reader, block);  // step: non-blocking reader
  });
}

// Reports must not advise `pipeline` if that would leave out a stream that is waited for today.
void note_what_pipeline_would_miss(const Block& block) {
  if (!block.maker) return;
  for_each_reader(block, [&](const Operator& reader) {
    block.subheap->counts.holders.of(reader.traits.label).hides_streams =
        reader.traits.borrows_streams || reader.ties->has_a_stream_that_was_never_current();
  });
}

// Counts a fence under the readers that made it necessary, for the advice in reports. If any
// reader's ticks are not watched, only such readers are blamed, since knowing the others would not
// help.
void blame_for_fence(const Block& block, bool in_its_run) {
  Holders& holders = block.subheap->counts.holders;
  if (!block.maker || !in_its_run) {
    ++holders.of(0).unseen;
    return;
  }
  note_what_pipeline_would_miss(block);
  bool all_seen = true;
  for_each_reader(block, [&](const Operator& reader) {
    if (!reader.is_watched()) {
      ++holders.of(reader.traits.label).unseen;
      all_seen = false;
    }
  });
  for_each_reader(block, [&](const Operator& reader) {
    if (all_seen && !reader.is_known()) ++holders.of(reader.traits.label).unknown;
  });
}

void count_device_wait(const Block& block) {
  ++block.subheap->counts.device_waits;
  ++block.subheap->counts.holders.of(block.charge.requester).device_waits;
  note_what_pipeline_would_miss(block);
}

bool may_have_ties(const Block& block) {
  if (block.has_readers || (ticking && !ticking->ties->is_empty())) return true;
  const auto has_ties = [](const Operator* reader) { return !reader->ties->is_empty(); };
  return block.maker &&
         std::any_of(block.maker->readers.begin(), block.maker->readers.end(), has_ties);
}

[[gnu::noinline]] std::vector<void*> handles_named_by(const Block& block) {
  std::vector<void*> handles{block.own_stream};
  for (const StreamUse& use : block.uses) handles.push_back(use.stream.handle);
  return handles;
}

// A known operator uses what it asks for on its own stream, even if it names no stream.
const Stream* implied_stream(const Subheap& subheap, const HeapConfig& config) {
  if (!ticking || !config.cuda) return nullptr;
  const UnknownReaders policy = config.unknown_readers;
  if (policy == UnknownReaders::sync || policy == UnknownReaders::free) return nullptr;
  return subheap.config.kind == Kind::device ? ticking->implied_stream(subheap.device) : nullptr;
}

bool ignores_stream_of_free(const Block& block, const StreamArgument& stream,
                            const HeapConfig& config, bool in_its_run) {
  if (block.lease != Lease::foreign) return false;
  // A tensor that outlives its run may name a stream that was destroyed with the run.
  if (!in_its_run) return true;
  // A real free waits for the whole device.
  if (block.direct && block.subheap->config.kind != Kind::system) return true;
  // The last reader's stream needs no event of its own, if the end of its tick will do.
  return stream.one_of_several && follows_pipeline(block, config) &&
         block.maker->a_reader_has(stream.handle);
}

// Returns false if the stream could not be used.
bool free_on_stream(Block& block, void* handle, StreamsInUse& streams) {
  Ordering& ordering = block.subheap->ordering;
  Stream stream;
  try {
    stream = ordering.identify_and_catch_up(handle, block.subheap->device);
  } catch (const Error&) {
    if (block.lease != Lease::foreign) throw;
    block.wait_for_device = true;  // a library's deleter gets no second try, so it must not fail
    return false;
  }
  block.own_stream = stream.handle;
  if (stream.handle != block.captured_on) block.captured_on = nullptr;
  if (stream.was_capturing()) {  // the stream takes no event, so `order_reuse` deals with it
    streams.add(block, stream, nullptr);
    return true;
  }
  ordering.mark(block, stream, true);
  // As with cudaFreeAsync, the stream of the free stands in for the stream of the allocation.
  streams.end_where(block, [&](Block&, const StreamUse& use) {
    return use.stream.id == stream.id || (&use == &block.uses[0] && use.stream.id == block.origin);
  });
  return true;
}

}  // namespace

bool follows_pipeline(const Block& block, const HeapConfig& config) {
  const UnknownReaders policy = config.unknown_readers;
  return block.maker && is_on_gpu(block, config) && !block.direct &&
         (policy == UnknownReaders::pipeline ||
          (policy == UnknownReaders::fence && block.maker->readers_known));
}

// Only device memory waits for a tick's end. The CPU may be about to wait for the other kinds, so
// those get an event at once.
bool mark_use(Block& block, const StreamUse& use, const HeapConfig& config) noexcept {
  Ordering& ordering = block.subheap->ordering;
  const bool follows = config.unknown_readers == UnknownReaders::pipeline;
  if (block.subheap->config.kind == Kind::device) {
    for (Operator* owner : {ticking, follows ? block.maker.get() : nullptr}) {
      const auto given = owner ? owner->stream_with(use.stream.handle) : nullptr;
      if (given && given->stream.id == use.stream.id)
        if (auto end = given->next_end()) {
          ordering.mark(block, std::move(end));
          return Graph::any_may_be_captured();
        }
    }
  }
  return ordering.mark(block, use.stream);
}

const Stream* stream_of_first_use(const Stream* named, const RequestCapture& capture,
                                  const Subheap& subheap, const HeapConfig& config) {
  const Stream* const stream = named ? named : implied_stream(subheap, config);
  // A graph may be launched on any stream, so its memory must have no work queued on it.
  const bool is_for_a_graph = (named && named->was_capturing()) || capture.graph;
  return is_for_a_graph ? nullptr : stream;  // step: finished for graph
}

void note_stream_of_free(Block& block, const StreamArgument& stream, const HeapConfig& config,
                         StreamsInUse& streams, bool in_its_run) {
  const bool on_stream = stream.given && config.cuda && !cuda::lost_to_fork() &&
                         !ignores_stream_of_free(block, stream, config, in_its_run) &&
                         free_on_stream(block, stream.handle, streams);
  block.unknown_readers = !on_stream || stream.one_of_several;
}

void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams, bool in_its_run,
                 HeapLock& lock) noexcept {
  // 1. A temporary that never left its capture has no queued work. Any other block that is freed
  // during a capture on one of its streams belongs to that graph.
  if (block.captured_on && was_used_only_in_its_capture(block))
    return streams.end_where(block, [](Block&, const StreamUse&) { return true; });
  block.captured_on = nullptr;
  Subheap& subheap = *block.subheap;
  const UnknownReaders policy = config.unknown_readers;
  const bool on_gpu = is_on_gpu(block, config);
  if (on_gpu && Graph::any_may_be_captured()) give_to_captures_on_tied_streams(block);

  // 2. If the memory is about to go back by a real cudaFree, that call's own wait covers
  // everything.
  bool unknown = on_gpu && block.unknown_readers && policy != UnknownReaders::trust;
  if (unknown && policy == UnknownReaders::free && block.size == block.slab->size)
    block.direct = true;
  if (on_gpu && block.direct && release_waits(subheap.config.source.type))
    if (prepare_real_free(block, streams, lock)) return count_device_wait(block);

  // 3. Mark the streams that were named for the block.
  if (unknown) note_reader(block, true);  // step: freeing thread
  const bool has_ties = on_gpu && policy != UnknownReaders::trust && may_have_ties(block);
  const std::vector<void*> named = has_ties ? handles_named_by(block) : std::vector<void*>();
  streams.end_where(block, [&](Block&, const StreamUse& use) {
    if (mark_use(block, use, config)) give_to_capture_of(block, use);
    return true;
  });

  // 4. Cover the unknown readers, by a wait for the device or by the ends of their ticks.
  const bool fences = policy == UnknownReaders::fence || policy == UnknownReaders::pipeline;
  if (on_gpu && (block.wait_for_device || block.direct || (unknown && !fences))) {
    count_device_wait(block);
    const bool syncs = unknown && policy == UnknownReaders::sync;
    const DeviceWait how = syncs ? DeviceWait::synchronize : DeviceWait::as_free;
    if (wait_unlocked(block, subheap.device, how, lock)) return;
    unknown = true;
  } else if (follows_pipeline(block, config)) {
    if (mark_ticks(block, policy)) unknown &= !in_its_run;  // step: later run
  } else if (unknown && block.maker) {
    mark_what_a_fence_misses(block);
  }

  // 5. Mark the streams that are tied to the readers. A fence covers whatever is still unknown.
  if (has_ties) unknown = mark_tied_streams(block, policy, named, unknown);
  if (!unknown) return;
  blame_for_fence(block, in_its_run);
  subheap.ordering.require_fence(block, std::min(subheap.share_of_the_caps(), config.limit));
}

}  // namespace holopool
