// What watches a heap and decides nothing. The heap's lock guards both.
#pragma once

#include <functional>
#include <utility>

#include "engine/fit/subheap_set.h"
#include "engine/trace/trace.h"

namespace holopool {

// Says when memory in use rises past a mark: once, until it has fallen below every mark again.
class PressureWatch {
 public:
  using Alarms = std::array<size_t, kKinds + 1>;  // bytes in use, by kind and then in all

  void watch(const Alarms& alarms, std::function<void()> callback, const SubheapSet& subheaps) {
    alarms_ = alarms;
    callback_ = std::move(callback);
    after_free(subheaps);
  }
  // What to call once the lock is released, if anything.
  std::function<void()> after_allocation(const SubheapSet& subheaps) {
    return callback_ && !raised_ && (raised_ = over(subheaps)) ? callback_ : nullptr;
  }
  bool is_quiet(const SubheapSet& subheaps) const { return !callback_ || !over(subheaps); }
  void after_free(const SubheapSet& subheaps) { raised_ = raised_ && over(subheaps); }

 private:
  bool over(const SubheapSet& subheaps) const {
    for (const Subheap* subheap : subheaps)
      if (subheap->counts.in_use.now >= alarms_[size_t(subheap->config.kind)]) return true;
    return subheaps.totals.in_use.now >= alarms_[kKinds];
  }

  Alarms alarms_{};
  std::function<void()> callback_;
  bool raised_ = false;
};

// Writes one heap's events to the trace, once it has a number there.
class Tracer {
 public:
  int64_t now() const { return read_clock(number ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE); }

  void request(trace::Event event, const Subheap& subheap, size_t size, uint32_t holder,
               int64_t waited = 0) {
    if (number) add(event, subheap, size, now(), holder, 0, waited / 1000);
  }
  void block(trace::Event event, const Block& block, uint32_t holder, int64_t time,
             int64_t age = 0) {
    if (number) add(event, *block.subheap, block.requested, time, holder, block.serial, age / 1000);
  }
  // With how much else of the pool was out of this request's reach, for sizing by replay.
  void allocated(const SubheapSet& subheaps, const Block& block, int64_t time,
                 bool could_take_pending) {
    if (!number) return;
    const Subheap& subheap = *block.subheap;
    const size_t withheld =
        subheap.counts.set_aside + (could_take_pending ? 0 : subheap.cache.lagging());
    reserved(subheaps);
    add(trace::Event::allocate, subheap, block.requested, time, block.holder, block.serial,
        withheld / kAlignment);
  }
  void reserved(const SubheapSet& subheaps) {
    if (!number) return;
    for (const Subheap* subheap : subheaps) {
      const size_t bytes = subheaps.sum_of(subheap->config.kind, &Counts::reserved);
      if (std::exchange(reserved_[size_t(subheap->config.kind)], bytes) != bytes)
        request(trace::Event::reserved, *subheap, bytes, 0);
    }
  }

  uint16_t number = 0;

 private:
  [[gnu::noinline]] void add(trace::Event event, const Subheap& subheap, size_t size, int64_t time,
                             uint32_t holder, uint32_t serial, int64_t detail) {
    const auto clamped = uint32_t(std::clamp<int64_t>(detail, 0, UINT32_MAX));
    trace::add({uint64_t(time), size, serial, clamped, holder, number, uint8_t(subheap.config.kind),
                event});
  }

  std::array<size_t, kKinds> reserved_{};
};

}  // namespace holopool
