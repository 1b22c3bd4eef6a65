#include "live_block.h"

#include "pipeline.h"
#include "reuse.h"

namespace holopool {

Extent LiveBlock::extent() const {
  const Pool& pool = *block_->pool;
  const Source& source = *pool.budget.source;
  Placement at{block_->address, source.to_device(block_->address)};
  if (block_->placed) at = parts_.parts.pools.placed_around(address_)->at;
  const bool is_hosts = address_ - at.address < block_->size;
  const size_t offset = address_ - (is_hosts ? at.address : at.device_address);
  return {at.address + offset,
          block_->requested - std::min(block_->requested, offset),
          at.device_address + offset,
          block_->subdivided,
          !block_->owners && block_->lease != Lease::buffer,
          {block_, at.address, pool.config.kind, pool.device, block_->serial, heap_.generation()}};
}

void LiveBlock::name_stream(StreamArgument stream) {
  if (heap_.uses_cuda())
    parts_->streams.add(*block_, sight(stream.handle, {}), stream.keepalive);
  else if (stream.keepalive)
    interpreter.drop(stream.keepalive);
}

void LiveBlock::mark_stream(void* stream, std::optional<int> device) {
  if (heap_.uses_cuda()) block_->pool->ordering.mark(*block_, sight(stream, device));
}

void LiveBlock::make_follow(void* handle, std::optional<int> device) {
  for (; block_ && heap_.uses_cuda(); wait_on_host(HostWait::queued)) {
    const Stream stream = sight(handle, device);
    if (!Ordering::has_events(*block_, &stream)) block_->pool->ordering.end_ticks_early();
    // Only the host can wait for a mark that has no event.
    if (Ordering::has_events(*block_, &stream))
      return block_->pool->ordering.make_follow(stream, *block_);
  }
}

// False while a capture keeps an event from being recorded after that work.
bool LiveBlock::can_be_waited_for(HostWait what) {
  Ordering& ordering = block_->pool->ordering;
  if (what == HostWait::all_named) {
    for (const Use& use : block_->uses) {
      cuda::OnDevice on_device(use.stream.device);
      if (cuda::is_capturing(use.stream.handle)) return false;
    }
    for (const Use& use : block_->uses) ordering.mark(*block_, use.stream);
  }
  if (!Ordering::has_events(*block_) && !ordering.hasten_marks()) return false;
  return ordering.fenced(*block_) || ordering.raise_fence();
}

void LiveBlock::wait_on_host(HostWait what) {
  const Pool& pool = *block_->pool;
  const bool needs_idle_device = what != HostWait::queued && pool.config.kind == Kind::managed &&
                                 !cuda::shares_managed_memory(pool.device);
  if (!needs_idle_device && block_->uses.empty() && pool.ordering.known_finished(*block_)) return;

  // Another thread may free it while this one sleeps.
  for (Wait wait(parts_->sleepers, parts_.lock); block_;
       block_ = parts_->pools.live_block_around(address_)) {
    if (!can_be_waited_for(what)) {
      wait.pause_for_capture(
          parts_->config.wait_timeout,
          "this buffer's earlier work cannot be waited for while a CUDA graph is being captured. "
          "Fill, copy or read it before the capture begins, or after it ends");
      continue;
    }
    what = HostWait::queued;
    if (pool.ordering.known_finished(*block_) ||
        (pool.ordering.poll(), pool.ordering.finished(*block_)))
      break;
    wait.pause();
  }
  if (!needs_idle_device) return;
  parts_.lock.unlocked([&] {
    if (!Ordering::wait_for_device(pool.device, DeviceWait::as_free))
      throw Error(Fault::cuda, "a wait for the device failed");
  });
}

std::optional<void*> LiveBlock::first_stream() const {
  return block_->uses.empty() ? std::nullopt : std::optional(block_->uses.front().stream.handle);
}

template <typename Change>
void LiveBlock::change_holders(Change change) {
  const uint32_t giver = block_->holder;
  change(block_->pool->counts.holders);
  if (block_->holder == giver) return;
  const int64_t time = parts_->tracer.now();
  parts_->tracer.block(trace::Event::give, *block_, giver, time);
  parts_->tracer.block(trace::Event::take, *block_, block_->holder, time);
}

uint64_t LiveBlock::add_hold(uint32_t label, bool from_a_share) {
  static std::atomic<uint64_t> holds{0};
  const Hold hold{label, ++holds, ticking ? ticking->share() : nullptr};
  if (from_a_share || !block_->of_a_share)
    change_holders([&](Holders& holders) { holders.add_hold(*block_, hold); });
  return hold.number;
}

void LiveBlock::end_hold(uint64_t number) {
  change_holders([&](Holders& holders) { holders.end_hold(*block_, number); });
}

void LiveBlock::count_under(uint32_t label) {
  change_holders([&](Holders& holders) { holders.relabel(*block_, label); });
}

void forget_stream(Heap& heap, void* handle) {
  if (!handle) handle = cuda::kLegacyStream;
  const Heap::Locked parts = heap.locked();
  parts->streams.end_where([&](Block& block, const Use& use) {
    return use.stream.handle == handle && (mark_use(block, use, parts->config), true);
  });
}

}  // namespace holopool
