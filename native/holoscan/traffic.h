// Counts the ticks of a pipeline's operators, and the messages that they take and send, for
// back-pressure. All of a tick's counts change together, when it ends.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "tables.h"

namespace holopool::gxf {

class Traffic {
 public:
  struct Ports {
    std::vector<uintptr_t> receivers, transmitters;
  };
  struct TickCounts {
    uint64_t ticks = 0;
    bool ticking = false;
    bool sends_early = false;               // and so not through its transmitters
    std::vector<uint64_t> taken;            // by receiver
    std::vector<uint64_t> sent, most_sent;  // by transmitter: in all, and in one tick
  };

  static void find_symbols(const Library& standard) {
    standard.find(front_size_, "_ZN6nvidia3gxf5Queue4sizeEv");
    standard.find(capacity_, "_ZN6nvidia3gxf5Queue8capacityEv");
    standard.find(arriving_, "_ZN6nvidia3gxf8Receiver9back_sizeEv");
    standard.find(leaving_, "_ZN6nvidia3gxf11Transmitter9back_sizeEv");
  }

  explicit Traffic(std::vector<Ports> ports) : ports_(std::move(ports)) {
    for (const Ports& each : ports_) {
      const std::vector<uint64_t> in(each.receivers.size()), out(each.transmitters.size());
      counts_.push_back({0, false, false, in, out, out});
      in_this_tick_.push_back({0, false, false, in, out, {}});
    }
  }

  // A queue's lock may be held by a thread that wants the GIL, so it is never taken under ours.
  void begin_tick(size_t index) {
    std::vector<uint64_t>& taken = in_this_tick_[index].taken;
    for (size_t port = 0; port < taken.size(); ++port)
      taken[port] = front_size_(ports_[index].receivers[port]);
    const std::lock_guard guard(mutex_);
    counts_[index].ticking = true;
    ++activity_;
  }

  void end_tick(size_t index, bool sent_early) {
    TickCounts &tick = in_this_tick_[index], &all = counts_[index];
    for (size_t port = 0; port < tick.taken.size(); ++port)
      tick.taken[port] -= std::min(tick.taken[port], front_size_(ports_[index].receivers[port]));
    for (size_t port = 0; port < tick.sent.size(); ++port)
      tick.sent[port] = leaving_(ports_[index].transmitters[port]);

    const std::lock_guard guard(mutex_);
    ++all.ticks;
    ++activity_;
    all.ticking = false;
    all.sends_early |= sent_early;
    for (size_t port = 0; port < tick.taken.size(); ++port) all.taken[port] += tick.taken[port];
    for (size_t port = 0; port < tick.sent.size(); ++port) {
      all.sent[port] += tick.sent[port];
      all.most_sent[port] = std::max(all.most_sent[port], tick.sent[port]);
    }
  }

  size_t operators() const { return ports_.size(); }
  std::vector<TickCounts> counts(const std::vector<size_t>& operators) {
    std::vector<TickCounts> some;
    some.reserve(operators.size());
    const std::lock_guard guard(mutex_);
    for (size_t index : operators) some.push_back(counts_.at(index));
    return some;
  }
  // One operator's ticks, and the activity of all.
  std::pair<uint64_t, uint64_t> ticks_and_activity(size_t index) {
    const std::lock_guard guard(mutex_);
    return {counts_.at(index).ticks, activity_};
  }
  // It changes whenever any of those operators begins or ends a tick.
  uint64_t activity(const std::vector<size_t>& operators) {
    const std::lock_guard guard(mutex_);
    uint64_t sum = 0;
    for (size_t index : operators) sum += 2 * counts_.at(index).ticks + counts_[index].ticking;
    return sum;
  }
  uint64_t capacity(size_t index, size_t port) const {
    return capacity_(ports_.at(index).receivers.at(port));
  }
  // What a receiver holds now. Call it without the GIL.
  uint64_t queued(size_t index, size_t port) const {
    const uintptr_t receiver = ports_.at(index).receivers.at(port);
    const uint64_t arriving = arriving_(receiver);  // first, so that a move is not missed
    return arriving + front_size_(receiver);
  }

 private:
  using Size = uint64_t(uintptr_t queue);
  static inline Size *front_size_, *capacity_, *arriving_, *leaving_;

  const std::vector<Ports> ports_;
  std::vector<TickCounts> in_this_tick_;  // each belongs to its operator's thread
  std::mutex mutex_;
  std::vector<TickCounts> counts_;
  uint64_t activity_ = 0;
};

// Holoscan drops its reference on threads that have no GIL, so Python holds only another reference.
struct TrafficHandle {
  std::shared_ptr<Traffic> traffic;
};

}  // namespace holopool::gxf
