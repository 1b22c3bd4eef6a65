#include "tick_end.h"

#include "cuda/captures.h"
#include "errors.h"
#include "ordering.h"

namespace holopool {

TickEnd::~TickEnd() {
  if (!event_ || cuda::lost_to_fork()) return;
  const std::lock_guard guard(on->spare_mutex_);
  on->spare_events_.push_back(event_);
}

std::shared_ptr<TickEnd> TickEnd::of_no_work(std::shared_ptr<OperatorStream> on) {
  const auto end = std::make_shared<TickEnd>(std::move(on));
  end->finished_ = true;
  end->time_ = 0;
  return end;
}

bool TickEnd::finished() {
  if (open()) return false;
  return finished_ || (finished_ = cuda::event_finished(event_));  // step: tick completion
}

std::shared_ptr<OperatorStream> OperatorStream::adopt(void* handle, int device) {
  const Stream stream = Ordering::identify(handle, device);
  unsigned flags = 0;
  cuda::OnDevice on_device(stream.device);
  CUDA_CHECK(StreamGetFlags, handle, &flags);
  const bool blocking = !(flags & cuda::kStreamNonBlocking);  // step: blocking or not
  return std::make_shared<OperatorStream>(stream, blocking, Owner::framework);
}

std::shared_ptr<OperatorStream> OperatorStream::follow_legacy(int device) {
  cuda::Relaxed relaxed(device);
  void* handle = nullptr;
  CUDA_CHECK(StreamCreateWithFlags, &handle, 0);
  return std::make_shared<OperatorStream>(Ordering::identify(handle, device), true, Owner::engine);
}

OperatorStream::~OperatorStream() {
  if (spare_events_.empty() && owner != Owner::engine) return;
  try {
    cuda::OnDevice on_device(stream.device);
    for (void* event : spare_events_) cuda::succeeded(cuda::api.EventDestroy(event));
    if (owner == Owner::engine) cuda::succeeded(cuda::api.StreamDestroy(stream.handle));
  } catch (const Error&) {  // CUDA is gone, at exit or after a fork, and so are its objects
  }
}

std::shared_ptr<TickEnd> OperatorStream::next_end() {
  const std::lock_guard guard(mutex_);
  std::shared_ptr<TickEnd> end = next_.lock();
  if (!end && !dead_) next_ = end = std::make_shared<TickEnd>(shared_from_this());
  return end;
}

bool OperatorStream::record() noexcept {
  const std::lock_guard guard(mutex_);
  const std::shared_ptr<TickEnd> end = next_.lock();
  try {
    if (end && !record(*end)) return false;
  } catch (const Error&) {
    wait_in_place_of(*end);
  }
  next_.reset();
  return true;
}

bool OperatorStream::record(TickEnd& end) {
  cuda::OnDevice on_device(stream.device);
  const cuda::NoCaptureBegins no_capture;
  if (cuda::is_capturing(stream.handle)) return false;
  if (const std::lock_guard guard(spare_mutex_); !end.event_ && !spare_events_.empty()) {
    end.event_ = spare_events_.back();
    spare_events_.pop_back();
  }
  if (!end.event_) CUDA_CHECK(EventCreateWithFlags, &end.event_, cuda::kEventDisableTiming);
  const uint64_t time = ++tick_clock;
  CUDA_CHECK(EventRecord, end.event_, stream.handle);  // step: tick record
  // A capture that nobody reported may have begun just now, and taken the event into it.
  if (cuda::is_capturing(stream.handle)) return false;
  end.time_ = time;
  return true;
}

// For a tick end that can have no event: waits for the device instead. If that fails too, the
// context is broken and runs no more work.
void OperatorStream::wait_in_place_of(TickEnd& end) {
  const uint64_t time = ++tick_clock;
  Ordering::wait_for_device(stream.device, DeviceWait::as_free);
  end.finished_ = true;
  end.time_ = time;
}

void OperatorStream::note_destroyed() noexcept {
  record();
  const std::lock_guard guard(mutex_);
  if (const std::shared_ptr<TickEnd> end = next_.lock()) wait_in_place_of(*end);
  next_.reset();
  dead_ = true;
  destruction_is_reported = false;
}

}  // namespace holopool
