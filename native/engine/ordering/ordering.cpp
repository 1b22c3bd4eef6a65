#include "ordering.h"

#include <algorithm>
#include <thread>

#include "cuda/captures.h"
#include "device_wait.h"
#include "engine/erase_where.h"
#include "engine/pipeline/pipeline.h"
#include "errors.h"

namespace holopool {
namespace {

// A fence is a barrier across all blocking streams, so one fence serves a batch of blocks. The
// batch cannot be reused meanwhile, so it is smaller for large blocks and under a small cap.
constexpr size_t kFenceBlocks = 16, kFenceBytes = 32 << 20, kFenceShareOfCap = 4;

// A block that changes hands again and again while the GPU is behind gathers marks.
constexpr size_t kManyMarks = 8;

uint64_t id_of(void* handle) {
  unsigned long long id = 0;
  CUDA_CHECK(StreamGetId, handle, &id);
  return id + 1;  // 0 stands for no stream
}

// These two are known to be blocking. Other streams may be too, but asking a stream for its flags
// can end its capture.
bool is_default_stream(void* handle) {
  return handle == cuda::kLegacyStream || handle == cuda::kPerThreadStream;
}

// Whether this is another thread's per-thread stream. On this thread the same handle means a
// different stream.
bool out_of_reach(const Stream& stream) {
  return stream.handle == cuda::kPerThreadStream && id_of(stream.handle) != stream.id;
}

}  // namespace

void Ordering::close() noexcept {
  for (const auto& [event, device] : all_events_) {
    try {
      cuda::OnDevice on_device(device);
      cuda::succeeded(cuda::api.EventDestroy(event));
    } catch (const Error&) {  // CUDA is gone, at exit or after a fork, and so is the event
    }
  }
  all_events_.clear();
  spare_events_.clear();
  fences_.clear();
  open_ends_.clear();
  passed_ = raised_;
}

Stream Ordering::identify(void* handle, int device) {
  const Stream stream = identify_unless_capturing(handle, device);
  if (stream.was_capturing()) refuse_capturing_stream();
  return stream;
}

void Ordering::refuse_capturing_stream() {
  throw Error(
      Fault::capture,
      "this stream is capturing a CUDA graph, or is the default stream during a capture, "
      "and a graph cannot hold this call. Make it before the capture begins, or after it ends");
}

Stream Ordering::identify_unless_capturing(void* handle, int device, Operator* asked) {
  if (!handle) handle = cuda::kLegacyStream;
  cuda::OnDevice on_device(device);
  // A caller knows when its own stream begins a capture. But any thread's capture affects the
  // legacy stream.
  std::optional<cuda::NoCaptureBegins> no_capture;
  if (handle == cuda::kLegacyStream) no_capture.emplace();
  if (cuda::is_capturing(handle)) return Stream::unidentified(handle, device);
  if (const Stream* known = asked ? asked->living_stream(handle) : nullptr) return *known;
  const uint64_t id = id_of(handle);  // step: stream identity
  return {handle, id, cuda::stream_device(handle, device)};
}

void* Ordering::take_event(int device) {
  if (spare_events_.size() <= size_t(device) || spare_events_[device].empty())
    return create_event(device);
  void* const event = spare_events_[device].back();
  spare_events_[device].pop_back();
  return event;
}

void* Ordering::create_event(int device) {
  if (spare_events_.size() <= size_t(device)) spare_events_.resize(device + 1);
  void* event = nullptr;
  CUDA_CHECK(EventCreateWithFlags, &event, cuda::kEventDisableTiming);
  return all_events_.emplace_back(event, device).first;
}

void Ordering::recycle(const Mark& mark) { spare_events_[mark.device].push_back(mark.event); }

template <typename Covered>
void Ordering::drop_marks(Block& block, Covered covered) {
  const auto dropped = [&](const Mark& mark) {
    if (!covered(mark)) return false;
    if (mark.event) recycle(mark);
    if (mark.late()) late_marks_.erase(std::find(late_marks_.begin(), late_marks_.end(), &block));
    return true;
  };
  erase_where(block.marks, dropped);
}

void Ordering::record(Block& block, const Stream& stream) {
  Mark mark{take_event(stream.device), stream.id, stream.device};
  const int status = cuda::api.EventRecord(mark.event, stream.handle);  // step: record
  if (status != cuda::kSuccess) recycle(mark);
  cuda::check(status, "cudaEventRecord");
  drop_marks(block, [&](const Mark& earlier) { return earlier.stream_id == stream.id; });
  mark.at = tick_clock;
  block.marks.push_back(std::move(mark));
}

bool Ordering::mark(Block& block, const Stream& stream, bool just_identified) noexcept {
  bool is_capturing = false;
  try {
    cuda::OnDevice on_device(stream.device);
    if (just_identified && stream.handle != cuda::kLegacyStream) {
      record(block, stream);
      return false;
    }
    const cuda::NoCaptureBegins no_capture;
    is_capturing =
        (!just_identified || cuda::any_capture_reported()) && cuda::is_capturing(stream.handle);
    if (!is_capturing && !out_of_reach(stream)) {
      record(block, stream);
      return false;
    }
  } catch (const Error&) {
    if (!wait_for_device(stream.device, DeviceWait::as_free))
      mark_later(block, stream.id, stream.device);
    return false;
  }
  const std::shared_ptr<TiedStream> tied = TiedStream::find(stream.handle);
  if (stream.device == device_ && is_default_stream(stream.handle))
    require_fence(block, kUnlimited);
  else if (auto end = tied ? tied->end_before_capture() : nullptr)
    mark(block, std::move(end));  // step: work before a capture
  else
    mark_later(block, stream.id, stream.device);
  return is_capturing;
}

void Ordering::mark(Block& block, std::shared_ptr<TickEnd> end) noexcept {
  const Stream stream = end->on->stream;
  const uint64_t time = end->time();
  drop_marks(block, [&](const Mark& earlier) {
    if (earlier.late() || earlier.stream_id != stream.id) return false;
    const uint64_t at = std::max(earlier.at, earlier.tick ? earlier.tick->time() : 0);
    return earlier.tick == end || at < time;  // step: later end
  });
  if (time == UINT64_MAX) {
    forget_recorded_ends();
    const auto same = [&](const auto& known) { return known.lock() == end; };
    if (std::none_of(open_ends_.begin(), open_ends_.end(), same)) open_ends_.push_back(end);
  }
  block.marks.push_back({nullptr, stream.id, stream.device, 0, false, std::move(end)});
}

void Ordering::forget_recorded_ends() {
  const auto recorded = [](const std::weak_ptr<TickEnd>& known) {
    const std::shared_ptr<TickEnd> end = known.lock();
    return !end || !end->open();
  };
  erase_where(open_ends_, recorded);
}

bool Ordering::end_ticks_early() {
  if (open_ends_.empty() || cuda::lost_to_fork()) return false;
  for (const auto& known : open_ends_)
    if (const auto end = known.lock(); end && end->open()) end->on->record();
  forget_recorded_ends();
  return true;
}

bool Ordering::hasten_marks() {
  settle_late_marks();
  end_ticks_early();
  // A tick end that is still open is on a capturing stream. That is no obstacle if the capture is
  // in another thread's tick, which will soon end.
  const auto stuck = [](const std::weak_ptr<TickEnd>& known) {
    const std::shared_ptr<TickEnd> end = known.lock();
    return end && (end->on->left_capturing || end->on->owner == OperatorStream::Owner::library ||
                   (ticking && ticking->stream_with(end->on->stream.handle)));
  };
  return std::none_of(open_ends_.begin(), open_ends_.end(), stuck);
}

void Ordering::mark_later(Block& block, uint64_t stream_id, int device) {
  block.marks.push_back({nullptr, stream_id, device});
  late_marks_.push_back(&block);
}

void Ordering::record_late_marks_slowly(const Stream& stream) noexcept {
  const auto its_own = [&](const Mark& mark) { return mark.late() && mark.stream_id == stream.id; };
  try {
    cuda::OnDevice on_device(stream.device);
    for (Block* block : std::vector(late_marks_))
      if (std::any_of(block->marks.begin(), block->marks.end(), its_own)) record(*block, stream);
  } catch (const Error&) {  // the remaining marks stay late
  }
}

void Ordering::settle_late_marks() {
  if (late_marks_.empty() || devices_waited_for_.valid()) return;
  std::set<int> devices;
  for (Block* block : late_marks_)
    for (Mark& mark : block->marks)
      if (mark.late()) {
        mark.awaited = true;
        devices.insert(mark.device);
      }
  devices_waited_for_ = wait_in_background(std::move(devices), DeviceWait::as_free);
}

std::future<bool> Ordering::wait_in_background(std::set<int> devices, DeviceWait how) {
  std::packaged_task<bool()> wait([devices, how] {
    const auto waited = [how](int device) { return wait_for_device(device, how); };
    return std::all_of(devices.begin(), devices.end(), waited);
  });
  std::future<bool> result = wait.get_future();
  std::thread(std::move(wait)).detach();
  return result;
}

void Ordering::poll_late_marks() {
  if (devices_waited_for_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  if (!devices_waited_for_.get()) throw Error(Fault::cuda, "a wait for the device failed");
  for (Block* block : std::vector(late_marks_))
    drop_marks(*block, [](const Mark& mark) { return mark.awaited; });
}

void Ordering::require_fence(Block& block, size_t subheap_limit) noexcept {
  block.fence = raised_ + 1;
  ++unfenced_blocks_;
  unfenced_bytes_ += block.size;
  fence_due_ = fence_due_ || unfenced_blocks_ >= kFenceBlocks ||
               (unfenced_blocks_ > 1 && unfenced_bytes_ >= kFenceBytes) ||
               unfenced_bytes_ >= subheap_limit / kFenceShareOfCap;
}

bool Ordering::raise_fence() {
  if (!unfenced_blocks_) return true;
  cuda::OnDevice on_device(device_);
  const cuda::NoCaptureBegins no_capture;
  // These flags are set before CUDA is asked, so that a capture which ends just after the answer
  // sees them.
  if (cuda::any_capture_reported()) any_fence_was_put_off = fence_was_put_off_ = true;
  if (cuda::capture_under_way()) return false;
  void* event = take_event(device_);
  const int status = cuda::api.EventRecord(event, cuda::kLegacyStream);  // step: fence
  if (status != cuda::kSuccess) recycle({event, 0, device_});
  // A capture that nobody reported began just now. The fence is still owed.
  if (status == cuda::kCaptureImplicit) return cuda::succeeded(status);
  cuda::check(status, "cudaEventRecord");
  fences_.push_back({++raised_, event});
  unfenced_blocks_ = unfenced_bytes_ = 0;
  fence_due_ = fence_was_put_off_ = false;
  return true;
}

void Ordering::poll() {
  if (devices_waited_for_.valid()) poll_late_marks();
  if (fences_.empty()) return;
  cuda::Relaxed relaxed(device_);
  while (!fences_.empty()) {
    if (!cuda::event_finished(fences_.front().event)) break;  // step: fence completion
    passed_ = fences_.front().number;
    recycle({fences_.front().event, 0, device_});
    fences_.pop_front();
  }
}

bool Ordering::marks_finished(Block& block) {
  cuda::Relaxed relaxed(block.marks.back().device);
  while (!block.marks.empty()) {
    const Mark& mark = block.marks.back();
    if (mark.event) {
      if (!cuda::event_finished(mark.event)) return false;  // step: event completion
      recycle(mark);
    } else if (!mark.tick || !mark.tick->finished()) {
      return false;
    }
    block.marks.pop_back();
  }
  return true;
}

void Ordering::drop_finished_marks(Block& block) {
  cuda::Relaxed relaxed(device_);
  const auto has_finished = [](const Mark& mark) {
    return mark.event ? cuda::event_finished(mark.event) : mark.tick && mark.tick->finished();
  };
  // CUDA is asked before any mark is dropped, since a query can fail.
  const auto unfinished = std::find_if_not(block.marks.begin(), block.marks.end(), has_finished);
  size_t finished = unfinished - block.marks.begin();
  drop_marks(block, [&](const Mark&) { return finished && finished--; });
}

bool Ordering::has_events(const Block& block, const Stream* for_stream) {
  return std::all_of(block.marks.begin(), block.marks.end(), [&](const Mark& mark) {
    if (!mark.tick) return mark.event != nullptr;
    if (for_stream && for_stream->id == mark.stream_id) return true;
    return !mark.tick->open();  // step: open end
  });
}

uint64_t Ordering::lane_of(const Block& block) const {
  if (block.fence > passed_ || block.marks.empty()) return 0;
  for (const Mark& mark : block.marks)
    if (mark.stream_id != block.marks.front().stream_id) return 0;
  return block.marks.front().stream_id;
}

void Ordering::make_wait(const Stream& stream, const Block& block) {
  cuda::OnDevice on_device(stream.device);
  for (const Mark& mark : block.marks) {
    void* const end = mark.tick ? mark.tick->event() : mark.event;
    if (!end || mark.stream_id == stream.id) continue;
    CUDA_CHECK(StreamWaitEvent, stream.handle, end, 0);  // step: event wait
  }
  if (block.fence <= passed_ || block.fence > raised_) return;
  [[maybe_unused]] void* event = fences_[block.fence - passed_ - 1].event;
  CUDA_CHECK(StreamWaitEvent, stream.handle, event, 0);  // step: fence wait
}

void Ordering::hand_over(Block& block, const Stream& stream) {
  if (block.marks.size() > kManyMarks) drop_finished_marks(block);
  make_wait(stream, block);
  for (Mark& mark : block.marks) {
    mark.stream_id = stream.id;
    mark.at = tick_clock;
  }
}

void Ordering::make_follow(const Stream& stream, const Stream& other) {
  Block scratch;
  {
    cuda::OnDevice on_device(other.device);
    record(scratch, other);
  }
  recycle(scratch.marks.front());  // a wait keeps the state that the event had at the call
  make_wait(stream, scratch);      // step: producer wait
}

void Ordering::clear(Block& block, int device) {
  drop_marks(block, [&](const Mark& mark) { return mark.device == device; });
  if (device == device_) block.fence = 0;
}

bool Ordering::wait_for_device(int device, DeviceWait how) noexcept {
  try {
    cuda::Relaxed relaxed(device);
    void* scratch = nullptr;
    const bool by_a_free = (how != DeviceWait::synchronize || cuda::any_capture_reported()) &&
                           free_waits_for_device(device);  // step: tested free
    if (by_a_free && cuda::succeeded(cuda::api.Malloc(&scratch, kAlignment))) {
      if (cuda::succeeded(cuda::api.Free(scratch))) return true;  // step: wait by a free
      cuda::succeeded(cuda::api.Free(scratch));
    }
    if (how == DeviceWait::only_as_free) return false;
    const cuda::NoCaptureBegins no_capture;
    if (cuda::any_capture_reported() || cuda::capture_under_way()) return false;
    cuda::check(cuda::api.DeviceSynchronize(), "cudaDeviceSynchronize");  // step: device sync
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace holopool
