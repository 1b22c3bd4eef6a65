#include "pipeline.h"

#include <algorithm>
#include <set>

#include "cuda/captures.h"
#include "engine/counting/estimates.h"
#include "engine/erase_where.h"
#include "engine/ledger/incidents.h"
#include "engine/ordering/ordering.h"
#include "errors.h"

namespace holopool {

Pipeline::Pipeline(std::vector<OperatorTraits> traits) {
  for (OperatorTraits& each : traits)
    operators_.push_back(std::make_unique<Operator>(*this, std::move(each)));
  for (const auto& each : operators_) {
    for (size_t next : each->traits.next) (*this)[next].senders_.push_back(each.get());
    find_readers(*each);
    longest_period = std::max(longest_period, each->traits.period);
  }
}

// Walks the graph downstream of the maker. An operator that is not known may put a buffer in its
// metadata, which even operators that forward nothing else pass on.
void Pipeline::find_readers(Operator& maker) {
  std::set<std::pair<Operator*, bool>> visited;
  std::vector<std::pair<Operator*, bool>> reached{{&maker, false}};
  while (!reached.empty()) {
    auto [reader, in_metadata] = reached.back();
    reached.pop_back();
    if (!visited.emplace(reader, in_metadata).second) continue;
    const OperatorTraits& traits = reader->traits;
    if (!maker.sends_to(*reader)) maker.readers.push_back(reader);
    maker.readers_known &= traits.known;
    maker.readers_release_late |= traits.in_python;
    in_metadata |= !traits.known;
    if (reader == &maker || traits.forwards || in_metadata)  // step: forwarding
      for (size_t next : traits.next) reached.emplace_back(&(*this)[next], in_metadata);
  }
}

std::shared_ptr<OperatorStream> Pipeline::legacy_follower(int device) {
  const std::lock_guard guard(mutex_);
  legacy_followers_.resize(std::max(legacy_followers_.size(), size_t(device) + 1));
  auto& follower = legacy_followers_[device];
  if (!follower) follower = OperatorStream::follow_legacy(device);
  return follower;
}

std::shared_ptr<Operator> Operator::share() { return {pipeline_.shared_from_this(), this}; }

bool Operator::sends_to(const Operator& other) const {
  return std::find(readers.begin(), readers.end(), &other) != readers.end();
}

void Operator::begin_tick(bool computing) {
  ticks_ += computing_ = computing;
  ++ticks_begun;
  incidents::tick_begins(*this);
  if ((inspector_ = tick_inspector.load(std::memory_order_relaxed))) inspector_->begin_tick(*this);
  if ((is_estimated_ = estimates::are_on)) estimates::tick_begins(*this);
  std::vector<std::shared_ptr<OperatorStream>> borrowed;
  if (traits.borrows_streams) {  // step: borrowed streams
    for (Operator* sender : senders_) {
      const std::lock_guard guard(sender->mutex_);
      for (const GivenStream& given : sender->streams_)
        if (!given.follows_legacy) borrowed.push_back(given.stream);
    }
  }
  const std::lock_guard guard(mutex_);
  for (auto& stream : borrowed) add_stream(std::move(stream), false);
  began_ = ++tick_clock;
  tie_lasting_streams(*ties);  // step: lasting stream
}

void Operator::give(std::shared_ptr<OperatorStream> stream, bool as_its_own) {
  if (as_its_own) own_stream_ = stream;
  if (traits.needs_blocking && !stream->blocking) doubted_ = true;
  // The operator may have a thread of its own that uses the stream after the tick, and a fence
  // would miss that work.
  if (!stream->blocking && !traits.known)
    if (auto tied = TiedStream::find(stream->stream.handle)) ties->add(std::move(tied), false);
  const std::lock_guard guard(mutex_);
  add_stream(std::move(stream), false);
}

void Operator::add_stream(std::shared_ptr<OperatorStream> stream, bool follows_legacy) {
  for (const GivenStream& given : streams_)
    if (given.stream == stream) return;
  if (!stream->blocking) {
    escapes_fences_ = true;
    covered_ |= uint64_t{1} << stream->stream.device;
  }
  const auto replaced = [&](const GivenStream& given) {
    return given.follows_legacy && stream->blocking &&
           given.stream->stream.device == stream->stream.device;
  };
  erase_where(streams_, replaced);
  streams_.push_back({std::move(stream), nullptr, follows_legacy});
}

// An event on any blocking stream comes after the legacy stream's work.
void Operator::cover_legacy_stream(int device) {
  for (const GivenStream& given : streams_)
    if (given.stream->blocking && given.stream->stream.device == device) return;
  try {
    add_stream(pipeline_.legacy_follower(device), true);  // step: legacy work
  } catch (const Error&) {
    Ordering::wait_for_device(device, DeviceWait::as_free);
  }
}

void Operator::end_tick(bool succeeded) noexcept {
  if (is_estimated_) estimates::tick_ends(*this);
  incidents::owes_a_line = false;  // a later request's line would be the wrong one
  if (inspector_) inspector_->end_tick(*this);
  own_stream_.reset();
  if (!succeeded) doubted_ = true;  // it may have left before it joined its streams
  ties->record_events();
  const std::lock_guard guard(mutex_);
  const uint64_t devices = covered_;
  for (uint64_t left = devices; left; left &= left - 1) cover_legacy_stream(__builtin_ctzll(left));
  for (GivenStream& given : streams_) {
    if (auto end = devices ? given.stream->next_end() : nullptr) given.last = std::move(end);
    given.stream->left_capturing = !given.stream->record();
  }
  ended_ = ++tick_clock;
  ++ticks_ended;
}

const Stream* Operator::implied_stream(int device) const {
  if (!own_stream_ || own_stream_->stream.device != device || !is_known()) return nullptr;
  // The legacy stream waits for a blocking one.
  const bool ordered =
      traits.first_write == FirstWrite::own_stream ||
      (traits.first_write == FirstWrite::own_or_legacy_stream && own_stream_->blocking);
  if (!ordered) return nullptr;  // step: implied stream
  cuda::OnDevice on_device(device);
  return cuda::is_capturing(own_stream_->stream.handle) ? nullptr : &own_stream_->stream;
}

void Operator::start_following(int device) {
  for (Operator* reader : readers) reader->covered_ |= uint64_t{1} << device;
  followed_ |= uint64_t{1} << device;
}

void Operator::add_ends(uint64_t since, int device, std::vector<std::shared_ptr<TickEnd>>& ends) {
  const std::lock_guard guard(mutex_);
  const bool in_a_tick = began_ > ended_;  // step: tick under way
  if (!in_a_tick && ended_ < since) return;
  if (in_a_tick) cover_legacy_stream(device);
  for (const GivenStream& given : streams_) {
    std::shared_ptr<TickEnd> end = in_a_tick ? given.stream->next_end() : nullptr;
    if (end || (end = given.last)) ends.push_back(std::move(end));
  }
}

std::shared_ptr<OperatorStream> Operator::stream_with(void* handle) {
  const std::lock_guard guard(mutex_);
  for (const GivenStream& given : streams_)
    if (given.stream->stream.handle == handle) return given.stream;
  return nullptr;
}

const Stream* Operator::living_stream(void* handle) {
  const std::lock_guard guard(mutex_);
  for (const GivenStream& given : streams_)
    if (given.stream->stream.handle == handle && given.stream->destruction_is_reported)
      return &given.stream->stream;
  return nullptr;
}

bool Operator::has_run_since(uint64_t time) {
  const std::lock_guard guard(mutex_);
  return began_ > ended_ || ended_ >= time;
}

bool Operator::has_begun_a_tick_since(uint64_t time) {
  const std::lock_guard guard(mutex_);
  return began_ > time;
}

bool Operator::a_reader_has(void* handle) {
  const auto has_it = [&](Operator* reader) { return reader->stream_with(handle) != nullptr; };
  return std::any_of(readers.begin(), readers.end(), has_it);
}

}  // namespace holopool
