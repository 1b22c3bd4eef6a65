// Answers most polls of a budget's gates, with no GIL and no Python.
//
// A scheduler polls every source in each of its rounds, and a poll in Python costs as much as a
// light frame. So back-pressure leaves its decisions here, for as long as they hold. Times are in
// nanoseconds, on the scheduler's clock.
#pragma once

#include <optional>

#include "traffic.h"

namespace holopool::gxf {

class Turnstiles {
 public:
  static constexpr int64_t kGoAhead = -1;

  explicit Turnstiles(std::shared_ptr<Traffic> traffic)
      : traffic_(std::move(traffic)), sources_(traffic_->operators()) {}

  // Returns kGoAhead, or when to ask again, or nothing if Python must decide.
  std::optional<int64_t> poll(size_t index, int64_t now) {
    const auto [ticks, activity] = traffic_->ticks_and_activity(index);
    const std::lock_guard guard(mutex_);
    Source& source = sources_[index];
    if (ticks < source.credit) return kGoAhead;
    if (!ticks && !source.has_asked) ++waiting_for_a_first_frame_;
    source.has_asked = true;
    const bool must_wait = activity == held_activity_ || (ticks && waiting_for_a_first_frame_);
    if (now >= held_until_ || !must_wait) return {};
    return now + std::clamp((now - held_since_) / 8, kShortestPause, kLongestPause);
  }

  // The source may tick until it has done so this many times in all.
  void give_credit(size_t index, uint64_t ticks) {
    const std::lock_guard guard(mutex_);
    Source& source = sources_.at(index);
    if (source.has_asked && !source.had_credit) --waiting_for_a_first_frame_;
    source = {ticks, true, true};
    is_any_credit_out_ = true;
  }
  void take_back_all_credit() {
    const std::lock_guard guard(mutex_);
    if (!std::exchange(is_any_credit_out_, false)) return;
    for (Source& source : sources_) source.credit = 0;
  }

  // For the first frames of a run; see holopool/_backpressure/first_frames.py. Until that time,
  // every source waits while the traffic's activity is the one given. One that has ticked also
  // waits while another is waiting for its first frame.
  void hold(int64_t since, int64_t until, std::optional<uint64_t> activity) {
    const std::lock_guard guard(mutex_);
    held_since_ = since;
    held_until_ = until;
    held_activity_ = activity;
  }
  bool is_a_first_frame_waiting() {
    const std::lock_guard guard(mutex_);
    return waiting_for_a_first_frame_ > 0;
  }

 private:
  static constexpr int64_t kShortestPause = 100'000, kLongestPause = 10'000'000;
  struct Source {
    uint64_t credit = 0;
    bool has_asked = false, had_credit = false;
  };

  const std::shared_ptr<Traffic> traffic_;
  std::mutex mutex_;
  std::vector<Source> sources_;  // by operator
  int waiting_for_a_first_frame_ = 0;
  bool is_any_credit_out_ = false;
  int64_t held_since_ = 0, held_until_ = INT64_MIN;
  std::optional<uint64_t> held_activity_;
};

}  // namespace holopool::gxf
