// Addresses with no memory behind them. They let a heap do all its bookkeeping at no cost in
// memory, for the replay of a trace and under the sanitizer.
#pragma once

#include <atomic>

#include "source.h"

namespace holopool {

class AddressSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    // Slabs pass between subheaps, so no two sources may give the same address. No real address has
    // the top bit set.
    static std::atomic<uintptr_t> next{0};
    return next.fetch_add(round_up(size, page_size())) % kUnlimited | uintptr_t{1} << 63;
  }
  void release(uintptr_t, size_t) override {}
  cuda::MemoryInfo memory_info() override { return {kUnlimited, kUnlimited}; }
};

}  // namespace holopool
