#include "reuse.h"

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

}  // namespace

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

void order_reuse(Block& block, const HeapConfig& config, StreamsInUse& streams,
                 HeapLock& lock) noexcept {
  Pool& pool = *block.pool;
  const UnknownReaders policy = config.unknown_readers;
  // Nobody can lean on a wait when system memory is freed, since `delete` never gave one.
  const bool on_gpu = config.cuda && pool.config.kind != Kind::system;
  const bool unknown = on_gpu && block.unknown_readers && policy != UnknownReaders::trust;
  if (unknown && policy == UnknownReaders::free && block.size == block.slab->size)
    block.direct = true;
  if (on_gpu && block.direct && release_waits(pool.config.source.type))
    if (prepare_real_free(block, streams, lock)) return;

  streams.end_where(
      block, [&](Block&, const Use& use) { return pool.ordering.mark(block, use.stream), true; });
  const bool must_wait = on_gpu && (block.wait_for_device || block.direct ||
                                    (unknown && policy != UnknownReaders::fence));
  const DeviceWait how =
      unknown && policy == UnknownReaders::sync ? DeviceWait::synchronize : DeviceWait::as_free;
  if (must_wait ? !wait_unlocked(block, pool.device, how, lock) : unknown)
    pool.ordering.require_fence(block, std::min(pool.config.limit, config.limit));
}

}  // namespace holopool
