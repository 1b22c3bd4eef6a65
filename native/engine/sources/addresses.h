// Addresses with no memory behind them, for replaying a trace.
#pragma once

#include "source.h"

namespace holopool {

class AddressSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    const uintptr_t address = next_;
    next_ += round_up(size, page_size());
    return address;
  }
  void release(uintptr_t, size_t) override {}
  cuda::MemoryInfo memory_info() override { return {kUnlimited, kUnlimited}; }

 private:
  uintptr_t next_ = uintptr_t{1} << 63;  // no real address is this high
};

}  // namespace holopool
