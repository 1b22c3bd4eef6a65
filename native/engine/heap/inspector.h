// The observer that may look into blocks: it gives them their memory, and sees each tick. A heap
// that has one keeps its books on addresses with nothing behind them, so its caps and counts are
// what they would be without. Call these with no lock.
#pragma once

#include <atomic>
#include <functional>

#include "engine/sources/source.h"

namespace holopool {

struct Placement {
  uintptr_t address = 0, device_address = 0;
};

class Inspector {
 public:
  // Before a request, while its thread may still have the GIL.
  virtual void expect_request() = 0;
  // No address, if the device or the system has no memory.
  virtual Placement place(Kind kind, const SourceOptions& source, int device, size_t size) = 0;
  virtual void release(uintptr_t address, Kind kind) noexcept = 0;
  // Gives back all that no live block needs.
  virtual void trim() noexcept = 0;

  virtual void begin_tick(Operator& op) noexcept = 0;
  virtual void end_tick(Operator& op) noexcept = 0;
  // Lets other ticks run meanwhile. Returns the nanoseconds that it then took to go on.
  virtual int64_t while_asleep(const std::function<void()>& sleep) noexcept = 0;

 protected:
  ~Inspector() = default;
};

// Set while any heap has one, since any operator may then touch that heap's memory.
inline std::atomic<Inspector*> tick_inspector{nullptr};

}  // namespace holopool
