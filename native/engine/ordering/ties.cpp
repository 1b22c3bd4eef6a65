#include "ties.h"

#include <algorithm>
#include <map>

#include "cuda/calls.h"
#include "engine/erase_where.h"
#include "engine/pipeline/pipeline.h"

namespace holopool {
namespace {

// As a thread exits, a later destructor can still free a block. So code reaches the thread's
// streams through a plain pointer, which is cleared when they are destroyed.
struct ThreadStreams;
thread_local ThreadStreams* thread_streams = nullptr;
thread_local uint64_t stream_switch = 0;

struct ThreadStreams {
  static ThreadStreams* of_this_thread() {
    static thread_local ThreadStreams made;
    return thread_streams;
  }
  ThreadStreams() { thread_streams = this; }
  ~ThreadStreams() {
    for (const auto& [device, each] : lasting) {
      if (each.is_entered) ties->leave(*each.stream);
      each.stream->give_back(false);  // whoever owns it may have destroyed it by now
    }
    ties->thread_has_ended = true;
    thread_streams = nullptr;
  }

  struct Lasting {
    std::shared_ptr<TiedStream> stream;
    bool is_entered;  // in the thread's own ties
  };
  const std::shared_ptr<StreamTies> ties = std::make_shared<StreamTies>();
  std::map<int, Lasting> lasting;                  // by device
  std::vector<std::pair<uint64_t, void*>> scopes;  // each CurrentStream's number and handle
  std::vector<HandedWork> work;                    // the latest from each caller
};

void tie_to_whoever_handed_the_work(const std::shared_ptr<TiedStream>& stream, bool is_current) {
  if (ticking || !thread_streams) return;
  for (const HandedWork& work : thread_streams->work)
    work.callers_ties->add_for_worker(stream, work.handed_at, is_current);  // step: worker
}

// Returns null for the legacy stream, and for a stream that the framework gave to the ticking
// operator. Fences and the ends of ticks cover those.
std::shared_ptr<TiedStream> borrow_to_tie(void* handle, int device, bool is_reported,
                                          std::optional<bool> blocking) {
  if (!handle || handle == cuda::kLegacyStream) return nullptr;
  if (handle == cuda::kPerThreadStream) return TiedStream::per_thread();
  if (ticking && ticking->stream_with(handle)) return nullptr;
  if (is_reported) TiedStream::add(handle, device, blocking);
  return TiedStream::borrow(handle, device, blocking);
}

}  // namespace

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

// Without this, an app that makes a stream for each frame would gather ties for ever. While the GPU
// is behind, CUDA is asked about only a few of the unfinished streams.
void StreamTies::forget_ended_streams() {
  size_t questions_left = 4;
  const auto is_forgotten = [&](const Tie& tie) {
    if (tie.scopes || !tie.stream->has_ended() || !questions_left) return false;
    const TiedStream::Outcome outcome = tie.stream->outcome();
    if (outcome == TiedStream::Outcome::may_have_work) {
      --questions_left;
      return false;
    }
    if (outcome == TiedStream::Outcome::ended_with_no_event)
      unrecorded_use_ = std::max(unrecorded_use_, tie.last_used);
    forgot_one_never_current_ |= tie.was_made && !tie.was_current;
    return true;
  };
  erase_where(ties_, is_forgotten);
}

void StreamTies::add(std::shared_ptr<TiedStream> stream, bool was_made) {
  const std::lock_guard guard(mutex_);
  Tie& tie = tie_for(std::move(stream));
  tie.was_made |= was_made;
  tie.reaches = UINT64_MAX;
}

StreamTies::Tie& StreamTies::tie_as_current(std::shared_ptr<TiedStream> stream) {
  Tie& tie = tie_for(std::move(stream));
  tie.was_current = true;
  tie.reaches = UINT64_MAX;
  return tie;
}

void StreamTies::add_current(std::shared_ptr<TiedStream> stream) {
  const std::lock_guard guard(mutex_);
  tie_as_current(std::move(stream));
}

void StreamTies::add_for_worker(std::shared_ptr<TiedStream> stream, uint64_t handed_at,
                                bool is_current) {
  const std::lock_guard guard(mutex_);
  Tie& tie = tie_for(std::move(stream));
  (is_current ? tie.was_current : tie.was_made) = true;
  tie.reaches = std::max(tie.reaches, handed_at);
}

std::vector<std::shared_ptr<TiedStream>> StreamTies::current_streams() {
  const std::lock_guard guard(mutex_);
  std::vector<std::shared_ptr<TiedStream>> streams;
  for (const Tie& tie : ties_)
    if (tie.scopes) streams.push_back(tie.stream);
  return streams;
}

void StreamTies::enter(std::shared_ptr<TiedStream> stream) {
  const std::lock_guard guard(mutex_);
  ++tie_as_current(std::move(stream)).scopes;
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
    if (tie.reaches > born && (label_ || tie.used_since(born))) ties.push_back(tie);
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
  if (stream_) {
    ties_->enter(stream_);
    tie_to_whoever_handed_the_work(stream_, true);
  }
  if (handle != current_stream()) stream_switch = ++tick_clock;
  if (auto* thread = ThreadStreams::of_this_thread()) thread->scopes.emplace_back(number_, handle);
}

CurrentStream::~CurrentStream() {
  if (thread_streams) {
    void* const inner = current_stream();
    auto& scopes = thread_streams->scopes;
    const auto is_this = [&](const auto& scope) { return scope.first == number_; };
    erase_where(scopes, is_this);
    if (current_stream() != inner) stream_switch = ++tick_clock;
  }
  if (!stream_) return;
  ties_->leave(*stream_);
  stream_->give_back();
}

std::optional<HandedWork> HandedWork::from_the_caller() {
  const std::shared_ptr<StreamTies> ties = StreamTies::of_the_caller(false);
  if (!ties || (ticking && !ticking->computing())) return {};
  return HandedWork{ties, ++tick_clock};
}

void HandedWork::begin() const {
  ThreadStreams* const thread = ThreadStreams::of_this_thread();
  if (!thread || ticking || callers_ties == thread->ties) return;
  constexpr size_t kMostCallers = 16;
  auto& work = thread->work;
  const auto is_replaced = [&](const HandedWork& each) {
    return each.callers_ties == callers_ties;
  };
  erase_where(work, is_replaced);
  if (work.size() == kMostCallers) work.erase(work.begin());
  work.push_back(*this);
  for (const auto& stream : thread->ties->current_streams())
    tie_to_whoever_handed_the_work(stream, true);
}

void HandedWork::end() {
  if (thread_streams) thread_streams->work.clear();
}

void tie_made_stream(const std::shared_ptr<TiedStream>& stream) {
  if (ticking) ticking->ties->add(stream, true);  // step: made in a tick
  tie_to_whoever_handed_the_work(stream, false);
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
    if (ticking) ticking->ties->add_current(stream);
    stream->give_back();
  }
  const std::shared_ptr<TiedStream> stream = borrow_to_tie(handle, device, is_reported, blocking);
  if (!stream) return;
  stream_switch = ++tick_clock;
  thread->lasting[device] = {stream, !ticking};
  if (ticking)
    ticking->ties->add_current(stream);
  else
    thread->ties->enter(stream);
  tie_to_whoever_handed_the_work(stream, true);
}

void tie_lasting_streams(StreamTies& ties) {
  if (!thread_streams) return;
  for (const auto& [device, each] : thread_streams->lasting) ties.add_current(each.stream);
}

void* current_stream() {
  const bool has_one = thread_streams && !thread_streams->scopes.empty();
  return has_one ? thread_streams->scopes.back().second : nullptr;
}

uint64_t last_stream_switch() {
  if (!stream_switch) stream_switch = ++tick_clock;
  return stream_switch;
}

}  // namespace holopool
