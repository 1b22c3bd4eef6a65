#include "live_block.h"

#include "engine/ordering/readers.h"
#include "engine/ordering/reuse.h"
#include "engine/pipeline/pipeline.h"

namespace holopool {

namespace {

// A capture that nobody reported counts too, since it may be this thread's. The reports are checked
// again after CUDA's answer, since the legacy stream also counts as capturing for the moment in
// which any capture begins.
bool is_this_threads_capture(void* stream) {
  if (cuda::only_other_threads_capture()) return false;
  return cuda::is_capturing(stream) && !cuda::only_other_threads_capture();
}

}  // namespace

Extent LiveBlock::extent() const {
  const Subheap& subheap = *block_->subheap;
  const Source& source = *subheap.budget.source;
  Placement at{block_->address, source.to_device(block_->address)};
  if (block_->placed) at = parts_->placements.of(*block_);
  const bool is_hosts = address_ - at.address < block_->size;
  const size_t offset = address_ - (is_hosts ? at.address : at.device_address);
  return {at.address + offset,
          block_->charge.requested - std::min(block_->charge.requested, offset),
          at.device_address + offset,
          block_->subdivided,
          !block_->owners && block_->lease != Lease::buffer,
          {block_, at.address, subheap.config.kind, subheap.device, block_->charge.serial,
           heap_.generation()}};
}

Stream LiveBlock::identify(void* handle, std::optional<int> device) {
  if (handle != block_->captured_on) block_->captured_on = nullptr;
  Subheap& subheap = *block_->subheap;
  last_identified_ =
      subheap.ordering.identify_and_catch_up(handle, device.value_or(subheap.device));
  return *last_identified_;
}

void LiveBlock::name_stream(StreamArgument argument) {
  if (!heap_.uses_cuda()) {
    if (argument.keepalive) interpreter.drop(argument.keepalive);
    return;
  }
  const Stream stream = identify(argument.handle, {});
  parts_->streams.add(*block_, stream, argument.keepalive);
  if (stream.was_capturing()) give_to_capture_on(*block_, stream.handle);
}

void LiveBlock::mark_stream(void* handle, std::optional<int> device) {
  if (!heap_.uses_cuda()) return;
  const Stream stream = identify(handle, device);
  if (stream.was_capturing() && stream.handle != cuda::kLegacyStream)
    give_to_capture_on(*block_, stream.handle);
  else
    block_->subheap->ordering.mark(*block_, stream);
}

void LiveBlock::note_export(void* stream) {
  if (!block_ || !heap_.uses_cuda() || cuda::lost_to_fork()) return;
  note_reader(*block_);
  note_export_stream(
      *block_, stream,
      last_identified_ && last_identified_->handle == stream ? &*last_identified_ : nullptr);
}

// Whether all of the block's queued work is on that stream, or is work that the stream waits for.
bool LiveBlock::is_ordered_on(void* handle) const {
  uint64_t id = 0;
  for (const StreamUse& use : block_->uses) {
    if (use.stream.handle != handle) return false;
    id = use.stream.id;
  }
  if (!id) return block_->subheap->ordering.known_finished(*block_);
  const auto is_its_own = [&](const Mark& mark) { return mark.stream_id == id; };
  return std::all_of(block_->marks.begin(), block_->marks.end(), is_its_own);
}

bool LiveBlock::make_follow(void* handle, std::optional<int> device) {
  std::vector<uint64_t> marked;
  // Another thread may free the block while this one sleeps.
  for (Wait wait(parts_->sleepers, parts_.lock); block_ && heap_.uses_cuda();
       block_ = parts_->live_block_around(address_)) {
    std::optional<cuda::NoCaptureBegins> no_capture(std::in_place);
    const Stream stream = identify(handle, device);
    if (!stream.was_capturing() && try_to_follow(stream, marked)) return false;
    no_capture.reset();
    if (!stream.was_capturing()) {
      wait_on_host(HostWait::queued);  // only the host can wait for a mark that has no event
    } else if (is_ordered_on(stream.handle)) {
      return true;
    } else if (stream.handle != cuda::kLegacyStream) {
      follow_in_capture(stream);
      return true;
    } else {
      wait.pause_for_capture(
          parts_->config.wait_timeout,
          "the default stream cannot wait for this buffer while a CUDA graph is being captured. "
          "Use the buffer on the capturing stream, or after the capture ends");
    }
  }
  return false;
}

// Makes the stream wait for the block's work. Returns false if some of that work has no event yet.
// A stream that another thread is capturing can take no event, so it gets a late mark. `marked`
// lists those streams, so that a retry does not mark them again.
bool LiveBlock::try_to_follow(const Stream& stream, std::vector<uint64_t>& marked) {
  Ordering& ordering = block_->subheap->ordering;
  std::vector<Stream> others;
  for (const StreamUse& use : block_->uses) {
    if (use.stream.id == stream.id) continue;
    const int device = use.stream.device;
    const cuda::OnDevice on_device(device);
    Stream other = Ordering::identify_unless_capturing(use.stream.handle, device);
    // The legacy stream is ordered after every other thread's per-thread stream.
    if (other.handle == cuda::kPerThreadStream && other.id != use.stream.id)
      other = Ordering::identify_unless_capturing(nullptr, device);
    if (!other.was_capturing()) {
      others.push_back(other);
    } else if (is_this_threads_capture(other.handle)) {
      Ordering::refuse_capturing_stream();
    } else if (!std::count(marked.begin(), marked.end(), use.stream.id)) {
      ordering.mark(*block_, use.stream);
      marked.push_back(use.stream.id);
    }
  }
  if (!Ordering::has_events(*block_, &stream)) ordering.end_ticks_early();
  if (!Ordering::has_events(*block_, &stream) || !ordering.fenced(*block_)) return false;
  ordering.make_wait(stream, *block_);
  for (const Stream& other : others) ordering.make_follow(stream, other);
  return true;
}

// A graph cannot wait for an event from outside its capture, so the host waits for that work.
void LiveBlock::follow_in_capture(const Stream& stream) {
  Ordering& ordering = block_->subheap->ordering;
  {
    const cuda::Relaxed relaxed(stream.device);
    const std::optional<cuda::Capture> capture = cuda::capture_on(stream.handle);
    for (const StreamUse& use : block_->uses) {
      if (use.stream.handle == stream.handle) continue;
      // CUDA already orders a blocking stream after the legacy stream's earlier work.
      if (use.stream.handle == cuda::kLegacyStream && cuda::capture_under_way()) continue;
      const std::optional<cuda::Capture> other = cuda::capture_on(use.stream.handle);
      if (capture && other && other->id == capture->id)
        ordering.make_follow(stream, use.stream);  // step: branch of a graph
      else
        ordering.mark(*block_, use.stream);
    }
  }
  wait_on_host(HostWait::queued);  // step: work outside a graph
}

// Records the events that the host will wait for. Returns false while a capture prevents that.
bool LiveBlock::can_be_waited_for(HostWait what) {
  Ordering& ordering = block_->subheap->ordering;
  if (what == HostWait::all_named) {
    for (const StreamUse& use : block_->uses) {
      cuda::OnDevice on_device(use.stream.device);
      if (cuda::is_capturing(use.stream.handle)) return false;
    }
    for (const StreamUse& use : block_->uses) ordering.mark(*block_, use.stream);
  }
  if (!Ordering::has_events(*block_) && !ordering.hasten_marks()) return false;
  return ordering.fenced(*block_) || ordering.raise_fence();
}

void LiveBlock::wait_on_host(HostWait what) {
  const Subheap& subheap = *block_->subheap;
  const bool needs_idle_device = what != HostWait::queued && subheap.config.kind == Kind::managed &&
                                 !cuda::shares_managed_memory(subheap.device);
  if (!needs_idle_device && block_->uses.empty() && subheap.ordering.known_finished(*block_))
    return;

  // Another thread may free the block while this one sleeps.
  for (Wait wait(parts_->sleepers, parts_.lock); block_;
       block_ = parts_->live_block_around(address_)) {
    if (!can_be_waited_for(what)) {
      wait.pause_for_capture(
          parts_->config.wait_timeout,
          "this buffer's earlier work cannot be waited for while a CUDA graph is being captured. "
          "Fill, copy or read it before the capture begins, or after it ends");
      continue;
    }
    what = HostWait::queued;
    if (subheap.ordering.known_finished(*block_)) break;
    subheap.ordering.poll();
    if (subheap.ordering.finished(*block_)) break;
    wait.pause();
  }
  if (!needs_idle_device) return;
  parts_.lock.unlocked([&] {
    if (!Ordering::wait_for_device(subheap.device, DeviceWait::as_free))
      throw Error(Fault::cuda, "a wait for the device failed");
  });
}

// The consumer will synchronise with the stream that this returns, so that stream must not be
// capturing.
std::optional<void*> LiveBlock::stream_to_wait_for() {
  if (block_->uses.empty()) {
    wait_on_host(HostWait::queued);
    return std::nullopt;
  }
  void* const first = block_->uses.front().stream.handle;
  if (!make_follow(first, {})) return first;
  if (block_ && cuda::only_other_threads_capture()) wait_on_host(HostWait::all_named);
  return std::nullopt;
}

uint64_t LiveBlock::add_hold(uint32_t label, bool from_a_share) {
  const Hold hold{label, Hold::new_number(), ticking ? ticking->share() : nullptr};
  if (heap_.uses_cuda() && !(block_->maker && ticking && block_->maker->sends_to(*ticking)))
    note_reader(*block_);  // step: receiver
  if (from_a_share || !block_->of_a_share)
    parts_->ledger.add_hold(block_->subheap->counts, block_->charge, hold);
  return hold.number;
}

void LiveBlock::end_hold(uint64_t number) {
  if (!ticking) note_reader(*block_, true);
  parts_->ledger.end_hold(block_->subheap->counts, block_->charge, number);
}

void LiveBlock::count_under(uint32_t label) {
  parts_->ledger.relabel(block_->subheap->counts, block_->charge, label);
}

void forget_stream(Heap& heap, void* handle) {
  if (!handle) handle = cuda::kLegacyStream;
  const Heap::Locked parts = heap.locked();
  parts->streams.end_where([&](Block& block, const StreamUse& use) {
    if (use.stream.handle != handle) return false;
    mark_use(block, use, parts->config);
    return true;
  });
}

}  // namespace holopool
