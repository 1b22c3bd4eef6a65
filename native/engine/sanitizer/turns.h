// Lets one tick run at a time, in the order of asking, so that a bad write has only one suspect.
//
// A tick may be blocked until another has run, and strict turns would then deadlock. So the next
// tick waits only for so long, and then overtakes. It waits much less for an operator that has been
// overtaken before.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

namespace holopool::sanitizer {

class Turns {
 public:
  struct Turn {
    uint32_t label;
    std::chrono::steady_clock::time_point since{};
    bool is_overtaken = false;
  };

  void take(Turn& turn) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(&turn);
    for (changed_.wait(lock, [&] { return waiting_.front() == &turn; }); current_;) {
      const auto patience = overtaken_[current_->label] < kTimesToLearn ? kLong : kShort;
      const auto deadline = current_->since + patience;
      if (device_waits_) {
        changed_.wait(lock);
      } else if (std::chrono::steady_clock::now() < deadline) {
        changed_.wait_until(lock, deadline);
      } else {
        ++overtaken_[current_->label];
        ++overlapping_;
        std::exchange(current_, nullptr)->is_overtaken = true;
      }
    }
    waiting_.pop_front();
    current_ = &turn;
    turn.since = std::chrono::steady_clock::now();
    changed_.notify_all();
  }

  void give_up(Turn& turn) {
    const std::lock_guard guard(mutex_);
    if (std::exchange(turn.is_overtaken, false)) return void(--overlapping_);
    current_ = nullptr;
    changed_.notify_all();
  }

  // Runs a wait for the device, during which no tick overtakes. That wait does not depend on the
  // next tick, which could otherwise write what this tick's checks are about to read.
  template <typename Wait>
  auto without_overtaking(Wait wait) {
    std::unique_lock lock(mutex_);
    ++device_waits_;
    lock.unlock();
    const auto started = std::chrono::steady_clock::now();
    const auto result = wait();
    lock.lock();
    --device_waits_;
    if (current_) current_->since += std::chrono::steady_clock::now() - started;
    changed_.notify_all();
    return result;
  }

  bool overlap() const {
    const std::lock_guard guard(mutex_);
    return overlapping_;
  }
  bool any() const {
    const std::lock_guard guard(mutex_);
    return current_ || overlapping_;
  }

 private:
  static constexpr std::chrono::milliseconds kLong{2000}, kShort{50};
  static constexpr int kTimesToLearn = 2;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Turn*> waiting_;
  Turn* current_ = nullptr;
  int overlapping_ = 0, device_waits_ = 0;
  std::map<uint32_t, int> overtaken_;
};

}  // namespace holopool::sanitizer
