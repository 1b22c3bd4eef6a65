// What watches a heap and decides nothing. The heap's lock guards both.
#pragma once

#include <functional>
#include <utility>

#include "pool_set.h"
#include "trace.h"

namespace holopool {

// Says when memory in use rises past a mark: once, until it has fallen below every mark again.
class PressureWatch {
 public:
  using Alarms = std::array<size_t, kKinds + 1>;  // bytes in use, by kind and then in all

  void watch(const Alarms& alarms, std::function<void()> callback, const PoolSet& pools) {
    alarms_ = alarms, callback_ = std::move(callback);
    after_free(pools);
  }
  // What to call once the lock is released, if anything.
  std::function<void()> after_allocation(const PoolSet& pools) {
    return callback_ && !raised_ && (raised_ = over(pools)) ? callback_ : nullptr;
  }
  bool is_quiet(const PoolSet& pools) const { return !callback_ || !over(pools); }
  void after_free(const PoolSet& pools) { raised_ = raised_ && over(pools); }

 private:
  bool over(const PoolSet& pools) const {
    for (const Pool* pool : pools)
      if (pool->counts.in_use.now >= alarms_[size_t(pool->config.kind)]) return true;
    return pools.totals.in_use.now >= alarms_[kKinds];
  }

  Alarms alarms_{};
  std::function<void()> callback_;
  bool raised_ = false;
};

// Writes one heap's events to the trace, once it has a number there.
class Tracer {
 public:
  int64_t now() const { return read_clock(number ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE); }

  void request(trace::Event event, const Pool& pool, size_t size, uint32_t holder,
               int64_t waited = 0) {
    if (number) add(event, pool, size, now(), holder, 0, waited / 1000);
  }
  void block(trace::Event event, const Block& block, uint32_t holder, int64_t time,
             int64_t age = 0) {
    if (number) add(event, *block.pool, block.requested, time, holder, block.serial, age / 1000);
  }
  // With how much else of the pool was out of this request's reach, for sizing by replay.
  void allocated(const PoolSet& pools, const Block& block, int64_t time, bool could_take_pending) {
    if (!number) return;
    const Pool& pool = *block.pool;
    const size_t withheld = pool.counts.set_aside + (could_take_pending ? 0 : pool.cache.lagging());
    reserved(pools);
    add(trace::Event::allocate, pool, block.requested, time, block.holder, block.serial,
        withheld / kAlignment);
  }
  void reserved(const PoolSet& pools) {
    if (!number) return;
    for (const Pool* pool : pools) {
      const size_t bytes = pools.sum_of(pool->config.kind, &Counts::reserved);
      if (std::exchange(reserved_[size_t(pool->config.kind)], bytes) != bytes)
        request(trace::Event::reserved, *pool, bytes, 0);
    }
  }

  uint16_t number = 0;

 private:
  [[gnu::noinline]] void add(trace::Event event, const Pool& pool, size_t size, int64_t time,
                             uint32_t holder, uint32_t serial, int64_t detail) {
    const auto clamped = uint32_t(std::clamp<int64_t>(detail, 0, UINT32_MAX));
    trace::add(
        {uint64_t(time), size, serial, clamped, holder, number, uint8_t(pool.config.kind), event});
  }

  std::array<size_t, kKinds> reserved_{};
};

}  // namespace holopool
