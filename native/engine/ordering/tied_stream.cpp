#include "tied_stream.h"

#include <map>

#include "cuda/captures.h"
#include "errors.h"
#include "graphs.h"

namespace holopool {
namespace {

// Leaked, since streams may end while static objects are destroyed.
struct LiveStreams {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<TiedStream>> by_handle;
}& live_streams = *new LiveStreams;

std::atomic<bool> events_on_non_blocking{false}, events_on_blocking{false};

// A capturing stream cannot be asked for its flags. It is then taken to be non-blocking, which is
// the safe guess.
std::shared_ptr<TiedStream> describe(void* handle, int device, std::optional<bool> blocking) {
  bool is_capturing = false;
  if (device < 0 || !blocking) {
    const bool knows_device = device >= 0;
    if (!knows_device) device = cuda::current_device();
    const cuda::OnDevice on_device(device);
    const cuda::NoCaptureBegins no_capture;
    unsigned flags = cuda::kStreamNonBlocking;
    if (!(is_capturing = cuda::is_capturing(handle))) {
      if (!blocking) CUDA_CHECK(StreamGetFlags, handle, &flags);
      if (!knows_device) device = cuda::stream_device(handle, device);
    }
    blocking = blocking.value_or(!(flags & cuda::kStreamNonBlocking));  // step: library flags
  }
  return std::make_shared<TiedStream>(
      std::make_shared<OperatorStream>(Stream::unidentified(handle, device), *blocking,
                                       OperatorStream::Owner::library),
      is_capturing);
}

}  // namespace

// The per-thread handle means a different stream on each thread, so only a fence covers it.
std::shared_ptr<TiedStream> TiedStream::per_thread() {
  static const auto& stream = *new auto(describe(cuda::kPerThreadStream, 0, true));
  return stream;
}

std::shared_ptr<TiedStream> TiedStream::find(void* handle) {
  const std::lock_guard guard(live_streams.mutex);
  const auto found = live_streams.by_handle.find(handle);
  return found == live_streams.by_handle.end() ? nullptr : found->second;
}

std::shared_ptr<TiedStream> TiedStream::add(void* handle, int device,
                                            std::optional<bool> blocking) {
  std::shared_ptr<TiedStream> stream = find(handle);
  // The flags differ if the handle's earlier stream was destroyed by a call that we do not see.
  const bool is_stale = stream && blocking == false && stream->events->blocking;
  if (!stream || is_stale) stream = describe(handle, device, blocking);
  const std::lock_guard guard(live_streams.mutex);
  if (is_stale) live_streams.by_handle.erase(handle);
  stream = live_streams.by_handle.emplace(handle, stream).first->second;
  stream->is_only_borrowed_ = false;
  return stream;
}

void TiedStream::add(std::shared_ptr<OperatorStream> from_the_framework) {
  const std::lock_guard guard(live_streams.mutex);
  auto& stream = live_streams.by_handle[from_the_framework->stream.handle];
  if (!stream) stream = std::make_shared<TiedStream>(std::move(from_the_framework));
  stream->is_only_borrowed_ = false;
}

std::shared_ptr<TiedStream> TiedStream::borrow(void* handle, int device,
                                               std::optional<bool> blocking) {
  std::unique_lock lock(live_streams.mutex);
  auto found = live_streams.by_handle.find(handle);
  if (found == live_streams.by_handle.end()) {
    lock.unlock();
    const std::shared_ptr<TiedStream> stream = describe(handle, device, blocking);
    stream->is_only_borrowed_ = true;
    lock.lock();
    found = live_streams.by_handle.emplace(handle, stream).first;
  }
  ++found->second->borrowers_;
  return found->second;
}

void TiedStream::give_back(bool is_alive) noexcept {
  {
    const std::lock_guard guard(live_streams.mutex);
    const auto found = live_streams.by_handle.find(handle());
    if (found == live_streams.by_handle.end() || found->second.get() != this) return;
    if (--borrowers_ || !is_only_borrowed_) return;
    live_streams.by_handle.erase(found);
  }
  record_last_event(is_alive);
}

void TiedStream::end(void* handle) noexcept {
  std::unique_lock lock(live_streams.mutex);
  const auto listed = live_streams.by_handle.extract(handle);
  lock.unlock();
  // If this is the only reference, nobody is tied to the stream, and it needs no last event.
  if (listed && listed.mapped().use_count() > 1) listed.mapped()->record_last_event();
  if (listed && listed.mapped()->events->owner == OperatorStream::Owner::library)
    listed.mapped()->events->note_destroyed();
}

void TiedStream::want_events(bool on_blocking_streams) {
  events_on_non_blocking = true;
  if (on_blocking_streams) events_on_blocking = true;
}

bool TiedStream::wants_events() const {
  return (events->blocking ? events_on_blocking : events_on_non_blocking) && !cuda::lost_to_fork();
}

void TiedStream::record_last_event(bool is_alive) noexcept {
  const std::lock_guard guard(mutex_);
  if (is_alive && wants_events()) last_ = end_of_work_locked(true);  // step: last event
  before_capture_.reset();
  if (events->owner == OperatorStream::Owner::library) events->note_destroyed();
  has_ended_ = true;
}

std::shared_ptr<TickEnd> TiedStream::end_of_work(bool at_once) {
  if (handle() == cuda::kPerThreadStream) return nullptr;
  const std::lock_guard guard(mutex_);
  return has_ended_ ? last_ : end_of_work_locked(at_once);
}

std::shared_ptr<TickEnd> TiedStream::end_of_work_locked(bool at_once) {
  const std::shared_ptr<TickEnd> end = events->next_end();
  if (!at_once && !before_capture_ && !was_first_seen_capturing_) return end;
  if (events->record()) {
    was_first_seen_capturing_ = false;
    return end;
  }
  if (before_capture_) return before_capture_;
  return was_first_seen_capturing_ ? TickEnd::of_no_work(events) : end;
}

void TiedStream::record() noexcept {
  if (handle() != cuda::kPerThreadStream && !has_ended_) events->record();
}

void TiedStream::before_capture(bool a_block_names_it) noexcept {
  const std::lock_guard guard(mutex_);
  if (has_ended_) return;
  std::shared_ptr<TickEnd> end = a_block_names_it || wants_events() ? events->next_end() : nullptr;
  if (!events->record()) return;  // the stream is capturing already
  before_capture_ = std::move(end);
  was_first_seen_capturing_ = false;
}

void TiedStream::after_capture() {
  const std::lock_guard guard(mutex_);
  before_capture_.reset();
}

std::shared_ptr<TickEnd> TiedStream::end_before_capture() {
  const std::lock_guard guard(mutex_);
  return before_capture_;
}

std::shared_ptr<Graph> TiedStream::graph() {
  const std::lock_guard guard(mutex_);
  if (has_ended_ || handle() == cuda::kPerThreadStream) return nullptr;
  const cuda::Relaxed relaxed(events->stream.device);
  return Graph::captured_on(handle());
}

TiedStream::Outcome TiedStream::outcome() {
  if (!has_ended_) return Outcome::may_have_work;
  const std::shared_ptr<TickEnd> last = end_of_work(false);
  if (!last) return Outcome::ended_with_no_event;
  try {
    const cuda::Relaxed relaxed(events->stream.device);
    return last->finished() ? Outcome::finished : Outcome::may_have_work;
  } catch (const Error&) {
    return Outcome::may_have_work;
  }
}

}  // namespace holopool
