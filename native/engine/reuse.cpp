#include "reuse.h"

#include "pipeline.h"

namespace holopool {
namespace {

[[gnu::noinline]] bool wait_unlocked(Block& block, int device, DeviceWait how, HeapLock& lock) {
  bool waited = false;
  lock.unlocked([&] { waited = Ordering::wait_for_device(device, how); });
  if (waited) block.pool->ordering.clear(block, device);
  return waited;
}

// A real free waits for the block's own device. Any other must be waited for first.
[[gnu::noinline]] bool prepare_real_free(Block& block, StreamsInUse& streams, HeapLock& lock) {
  Pool& pool = *block.pool;
  std::vector<int> others;
  for (const Use& use : block.uses)
    if (use.stream.device != pool.device) others.push_back(use.stream.device);
  for (const Mark& mark : block.marks)
    if (mark.device != pool.device) others.push_back(mark.device);
  for (int device : others)
    if (!wait_unlocked(block, device, DeviceWait::as_free, lock)) return false;
  streams.end_where(block, [](Block&, const Use&) { return true; });
  pool.ordering.clear(block, pool.device);
  return true;
}

// Nobody can lean on a wait when system memory is freed, since `delete` never gave one.
bool is_on_gpu(const Block& block, const HeapConfig& config) {
  return config.cuda && block.pool->config.kind != Kind::system;
}

// No message has left the tick that asked for it, so no other operator can have seen it.
bool never_sent(const Block& block) {
  return ticking == block.maker.get() && ticking->tick_began() == block.born &&
         !ticking->traits.sends_early();  // step: sent early
}

// Calls `visit` for each operator that may have seen it.
template <typename Visit>
void for_each_reader(const Block& block, Visit visit) {
  if (never_sent(block)) return visit(*block.maker);
  for (Operator* reader : block.maker->readers) visit(*reader);
  if (ticking && !block.maker->sends_to(*ticking)) visit(*ticking);  // step: freeing operator
}

[[gnu::noinline]] void mark_ticks_of(Operator& reader, Block& block) {
  static thread_local std::vector<std::shared_ptr<TickEnd>> ends;
  reader.add_ends(block.born, block.pool->device, ends);
  for (auto& end : ends) block.pool->ordering.mark(block, std::move(end));  // step: tick ends
  ends.clear();
}

// False if a fence is needed too.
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

// While any reader is unseen, to know the others would not help.
void blame_for_fence(const Block& block, bool in_its_run) {
  Holders& holders = block.pool->counts.holders;
  if (!block.maker || !in_its_run) return void(++holders.of(0).unseen);
  bool all_seen = true;
  for_each_reader(block, [&](const Operator& reader) {
    if (!reader.is_watched()) ++holders.of(reader.traits.label).unseen, all_seen = false;
  });
  for_each_reader(block, [&](const Operator& reader) {
    if (all_seen && !reader.is_known()) ++holders.of(reader.traits.label).unknown;
  });
}

void count_device_wait(const Block& block) {
  ++block.pool->counts.device_waits;
  ++block.pool->counts.holders.of(block.requester).device_waits;
}

}  // namespace

bool follows_pipeline(const Block& block, const HeapConfig& config) {
  const UnknownReaders policy = config.unknown_readers;
  return block.maker && is_on_gpu(block, config) && !block.direct &&
         (policy == UnknownReaders::pipeline ||
          (policy == UnknownReaders::fence && block.maker->readers_known));
}

// The CPU may be about to wait for other kinds of memory, and so they have an event at once.
void mark_use(Block& block, const Use& use, const HeapConfig& config) noexcept {
  Ordering& ordering = block.pool->ordering;
  const bool follows = config.unknown_readers == UnknownReaders::pipeline;
  if (block.pool->config.kind == Kind::device) {
    for (Operator* owner : {ticking, follows ? block.maker.get() : nullptr}) {
      const auto given = owner ? owner->stream_with(use.stream.handle) : nullptr;
      if (given && given->stream.id == use.stream.id)
        if (auto end = given->next_end()) return ordering.mark(block, std::move(end));
    }
  }
  ordering.mark(block, use.stream);
}

bool free_on_stream(Block& block, void* handle, StreamsInUse& streams) {
  Ordering& ordering = block.pool->ordering;
  Stream stream;
  try {
    stream = ordering.sight(handle, block.pool->device);
  } catch (const Error& error) {
    if (block.lease != Lease::foreign) throw;  // a deleter gets no second try
    if (error.fault == Fault::capture)
      ordering.mark_later(block, 0, block.pool->device);
    else
      block.wait_for_device = true;
    return false;
  }
  ordering.mark(block, stream, true);
  // As with cudaFreeAsync, the stream of the free stands in for the stream of the allocation.
  streams.end_where(block, [&](Block&, const Use& use) {
    return use.stream.id == stream.id || (&use == &block.uses[0] && use.stream.id == block.origin);
  });
  return true;
}

void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams, bool in_its_run,
                 HeapLock& lock) noexcept {
  Pool& pool = *block.pool;
  const UnknownReaders policy = config.unknown_readers;
  const bool on_gpu = is_on_gpu(block, config);
  bool unknown = on_gpu && block.unknown_readers && policy != UnknownReaders::trust;
  if (unknown && policy == UnknownReaders::free && block.size == block.slab->size)
    block.direct = true;
  if (on_gpu && block.direct && release_waits(pool.config.source.type))
    if (prepare_real_free(block, streams, lock)) return count_device_wait(block);

  streams.end_where(block,
                    [&](Block&, const Use& use) { return mark_use(block, use, config), true; });
  const bool fences = policy == UnknownReaders::fence || policy == UnknownReaders::pipeline;
  if (on_gpu && (block.wait_for_device || block.direct || (unknown && !fences))) {
    count_device_wait(block);
    const bool syncs = unknown && policy == UnknownReaders::sync;
    const DeviceWait how = syncs ? DeviceWait::synchronize : DeviceWait::as_free;
    if (wait_unlocked(block, pool.device, how, lock)) return;
    unknown = true;
  } else if (follows_pipeline(block, config)) {
    if (mark_ticks(block, policy)) unknown &= !in_its_run;  // step: later run
  } else if (unknown && block.maker) {
    mark_what_a_fence_misses(block);
  }
  if (!unknown) return;
  blame_for_fence(block, in_its_run);
  pool.ordering.require_fence(block, std::min(pool.config.limit, config.limit));
}

}  // namespace holopool
