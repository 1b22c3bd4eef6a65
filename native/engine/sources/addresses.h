// Addresses with no memory behind them, for replaying a trace.
#pragma once

#include <atomic>

#include "source.h"

namespace holopool {

class AddressSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    // Slabs pass between pools, so no two sources may give one address. No real one is this high.
    static std::atomic<uintptr_t> next{0};
    return next.fetch_add(round_up(size, page_size())) % kUnlimited | uintptr_t{1} << 63;
  }
  void release(uintptr_t, size_t) override {}
  cuda::MemoryInfo memory_info() override { return {kUnlimited, kUnlimited}; }
};

}  // namespace holopool
