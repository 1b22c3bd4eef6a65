#include "ties.h"

#include <algorithm>
#include <map>

#include "cuda/captures.h"
#include "errors.h"
#include "graphs.h"
#include "pipeline.h"

namespace holopool {
namespace {

// Leaked, since streams may end while static objects are destroyed.
struct LiveStreams {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<TiedStream>> by_handle;
}& live_streams = *new LiveStreams;

std::atomic<bool> events_on_non_blocking{false}, events_on_blocking{false};

// A block can be freed by a later destructor of the same thread, so a plain pointer leads here.
struct ThreadStreams;
thread_local ThreadStreams* thread_streams = nullptr;
thread_local uint64_t stream_switch = 0;
thread_local void* current_handle = nullptr;

void* switch_to(void* handle) {
  if (handle != current_handle) stream_switch = ++tick_clock;
  return std::exchange(current_handle, handle);
}

struct ThreadStreams {
  static ThreadStreams* of_this_thread() {
    static thread_local ThreadStreams made;
    return thread_streams;
  }
  ThreadStreams() { thread_streams = this; }
  ~ThreadStreams() {
    for (const auto& [device, each] : lasting) {
      if (each.is_entered) ties->leave(*each.stream);
      each.stream->give_back();
    }
    ties->thread_has_ended = true;
    thread_streams = nullptr;
  }

  struct Lasting {
    std::shared_ptr<TiedStream> stream;
    bool is_entered;  // in the thread's own ties
  };
  const std::shared_ptr<StreamTies> ties = std::make_shared<StreamTies>();
  std::map<int, Lasting> lasting;  // by device
};

// A capturing stream cannot be asked for its flags. To take it for non-blocking is safe.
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

// The per-thread stream's handle means another stream on each thread, so only a fence covers it.
std::shared_ptr<TiedStream> per_thread_stream() {
  static const auto& stream = *new auto(describe(cuda::kPerThreadStream, 0, true));
  return stream;
}

// Null for the legacy stream, and for one that the framework gave to the ticking operator. Fences
// and the ends of ticks cover those.
std::shared_ptr<TiedStream> borrow_to_tie(void* handle, int device, bool is_reported,
                                          std::optional<bool> blocking) {
  if (!handle || handle == cuda::kLegacyStream) return nullptr;
  if (handle == cuda::kPerThreadStream) return per_thread_stream();
  if (ticking && ticking->stream_with(handle)) return nullptr;
  if (is_reported) TiedStream::add(handle, device, blocking);
  return TiedStream::borrow(handle, device);
}

}  // namespace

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

std::shared_ptr<TiedStream> TiedStream::borrow(void* handle, int device) {
  std::unique_lock lock(live_streams.mutex);
  auto found = live_streams.by_handle.find(handle);
  if (found == live_streams.by_handle.end()) {
    lock.unlock();
    const std::shared_ptr<TiedStream> stream = describe(handle, device, {});
    stream->is_only_borrowed_ = true;
    lock.lock();
    found = live_streams.by_handle.emplace(handle, stream).first;
  }
  ++found->second->borrowers_;
  return found->second;
}

void TiedStream::give_back() noexcept {
  {
    const std::lock_guard guard(live_streams.mutex);
    const auto found = live_streams.by_handle.find(handle());
    if (found == live_streams.by_handle.end() || found->second.get() != this) return;
    if (--borrowers_ || !is_only_borrowed_) return;
    live_streams.by_handle.erase(found);
  }
  record_last_event();
}

void TiedStream::end(void* handle) noexcept {
  std::unique_lock lock(live_streams.mutex);
  const auto listed = live_streams.by_handle.extract(handle);
  lock.unlock();
  // With no other share of it, nobody is tied to it.
  if (listed && listed.mapped().use_count() > 1) listed.mapped()->record_last_event();
  if (listed && listed.mapped()->events->owner == OperatorStream::Owner::library)
    listed.mapped()->events->die();
}

void TiedStream::want_events(bool on_blocking_streams) {
  events_on_non_blocking = true;
  if (on_blocking_streams) events_on_blocking = true;
}

bool TiedStream::wants_events() const {
  return (events->blocking ? events_on_blocking : events_on_non_blocking) && !cuda::lost_to_fork();
}

void TiedStream::record_last_event() noexcept {
  const std::lock_guard guard(mutex_);
  last_ = wants_events() ? end_of_work_locked(true) : nullptr;  // step: last event
  if (events->owner == OperatorStream::Owner::library) events->die();
  has_ended_ = true;
}

std::shared_ptr<TickEnd> TiedStream::end_of_work(bool at_once) {
  if (handle() == cuda::kPerThreadStream) return nullptr;
  const std::lock_guard guard(mutex_);
  return has_ended_ ? last_ : end_of_work_locked(at_once);
}

std::shared_ptr<TickEnd> TiedStream::end_of_work_locked(bool at_once) {
  const std::shared_ptr<TickEnd> end = events->next_end();
  if (!at_once && !last_ && !was_first_seen_capturing_) return end;
  if (events->record()) return was_first_seen_capturing_ = false, end;
  if (last_) return last_;
  return was_first_seen_capturing_ ? TickEnd::of_no_work(events) : end;
}

void TiedStream::record() noexcept {
  if (handle() != cuda::kPerThreadStream && !has_ended_) events->record();
}

void TiedStream::before_capture(bool a_block_names_it) noexcept {
  const std::lock_guard guard(mutex_);
  if (has_ended_) return;
  std::shared_ptr<TickEnd> end = a_block_names_it || wants_events() ? events->next_end() : nullptr;
  if (events->record()) last_ = std::move(end);
  was_first_seen_capturing_ = false;
}

void TiedStream::after_capture() {
  const std::lock_guard guard(mutex_);
  if (!has_ended_) last_.reset();
}

std::shared_ptr<TickEnd> TiedStream::end_before_capture() {
  const std::lock_guard guard(mutex_);
  return last_;
}

std::shared_ptr<Graph> TiedStream::graph() {
  const std::lock_guard guard(mutex_);
  if (has_ended_ || handle() == cuda::kPerThreadStream) return nullptr;
  const cuda::Relaxed relaxed(events->stream.device);
  return Graph::captured_on(handle());
}

TiedStream::Outcome TiedStream::outcome() {
  if (!has_ended_) return Outcome::may_have_work;
  const std::shared_ptr<TickEnd> last = end_before_capture();
  if (!last) return Outcome::ended_with_no_event;
  try {
    const cuda::Relaxed relaxed(events->stream.device);
    return last->finished() ? Outcome::finished : Outcome::may_have_work;
  } catch (const Error&) {
    return Outcome::may_have_work;
  }
}

std::shared_ptr<StreamTies> StreamTies::of_the_caller(bool create) {
  if (ticking) return ticking->ties;
  const ThreadStreams* streams = create ? ThreadStreams::of_this_thread() : thread_streams;
  return streams ? streams->ties : nullptr;
}

StreamTies::Tie& StreamTies::tie_for(std::shared_ptr<TiedStream> stream) {
  if (label_) stream->events->tied_to = *label_;
  const auto is_it = [&](const Tie& tie) { return tie.stream == stream; };
  if (const auto found = std::find_if(ties_.rbegin(), ties_.rend(), is_it); found != ties_.rend()) {
    std::rotate(std::prev(found.base()), found.base(), ties_.end());
  } else {
    forget_ended_streams();
    ties_.push_back({std::move(stream)});
    is_empty_.store(false, std::memory_order_release);
  }
  ties_.back().last_used = ++tick_clock;
  return ties_.back();
}

// This keeps an app that makes a stream for each frame flat. While the GPU is behind, only a few
// of the unfinished streams are asked about.
void StreamTies::forget_ended_streams() {
  size_t questions_left = 4;
  const auto is_forgotten = [&](const Tie& tie) {
    if (tie.scopes || !tie.stream->has_ended() || !questions_left) return false;
    const TiedStream::Outcome outcome = tie.stream->outcome();
    if (outcome == TiedStream::Outcome::may_have_work) return --questions_left, false;
    if (outcome == TiedStream::Outcome::ended_with_no_event)
      unrecorded_use_ = std::max(unrecorded_use_, tie.last_used);
    forgot_one_never_current_ |= tie.was_made && !tie.was_current;
    return true;
  };
  ties_.erase(std::remove_if(ties_.begin(), ties_.end(), is_forgotten), ties_.end());
}

void StreamTies::add(std::shared_ptr<TiedStream> stream, bool was_made) {
  const std::lock_guard guard(mutex_);
  tie_for(std::move(stream)).was_made |= was_made;
}

void StreamTies::enter(std::shared_ptr<TiedStream> stream) {
  const std::lock_guard guard(mutex_);
  Tie& tie = tie_for(std::move(stream));
  tie.was_current = true;
  ++tie.scopes;
}

void StreamTies::leave(const TiedStream& stream) {
  const std::lock_guard guard(mutex_);
  const auto is_it = [&](const Tie& tie) { return tie.stream.get() == &stream; };
  --tie_for(std::find_if(ties_.rbegin(), ties_.rend(), is_it)->stream).scopes;
}

void StreamTies::record_events() {
  if (is_empty()) return;
  const std::lock_guard guard(mutex_);
  for (const Tie& tie : ties_) tie.stream->record();
}

bool StreamTies::list_since(uint64_t born, std::vector<Tie>& ties) {
  const std::lock_guard guard(mutex_);
  for (const Tie& tie : ties_)
    if (label_ || tie.used_since(born)) ties.push_back(tie);
  return unrecorded_use_ <= born;  // step: ended with no event
}

bool StreamTies::has_a_stream_that_was_never_current() {
  if (is_empty()) return false;
  const std::lock_guard guard(mutex_);
  const auto is_such = [](const Tie& tie) { return tie.was_made && !tie.was_current; };
  return forgot_one_never_current_ || std::any_of(ties_.begin(), ties_.end(), is_such);
}

CurrentStream::CurrentStream(void* handle, int device, bool is_reported,
                             std::optional<bool> blocking) {
  ties_ = StreamTies::of_the_caller(true);
  if (ties_) stream_ = borrow_to_tie(handle, device, is_reported, blocking);
  if (stream_) ties_->enter(stream_);
  outer_ = switch_to(handle);
}

CurrentStream::~CurrentStream() {
  switch_to(outer_);
  if (!stream_) return;
  ties_->leave(*stream_);
  stream_->give_back();
}

void set_lasting_stream(void* handle, int device, bool is_reported, std::optional<bool> blocking) {
  ThreadStreams* const thread = ThreadStreams::of_this_thread();
  if (!thread) return;
  const auto earlier = thread->lasting.find(device);
  if (earlier != thread->lasting.end()) {
    const auto [stream, is_entered] = earlier->second;
    if (stream->handle() == handle && !stream->has_ended()) return;
    stream_switch = ++tick_clock;
    thread->lasting.erase(earlier);
    if (is_entered) thread->ties->leave(*stream);
    if (ticking) ticking->ties->enter(stream), ticking->ties->leave(*stream);
    stream->give_back();
  }
  const std::shared_ptr<TiedStream> stream = borrow_to_tie(handle, device, is_reported, blocking);
  if (!stream) return;
  stream_switch = ++tick_clock;
  thread->lasting[device] = {stream, !ticking};
  ticking ? tie_lasting_streams(*ticking->ties) : thread->ties->enter(stream);
}

void tie_lasting_streams(StreamTies& ties) {
  if (!thread_streams) return;
  for (const auto& [device, each] : thread_streams->lasting)
    ties.enter(each.stream), ties.leave(*each.stream);
}

void* current_stream() { return current_handle; }

uint64_t last_stream_switch() {
  if (!stream_switch) stream_switch = ++tick_clock;
  return stream_switch;
}

}  // namespace holopool
