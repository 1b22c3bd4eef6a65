// All that a heap knows of the sanitizer.
//
// Guards and a quarantine need more memory than the app asks for, which would change what fits
// under a cap. So a heap with an inspector carves addresses that have no memory behind them, and
// its caps and counts stay as they would be without one. The inspector gives each live block real
// memory of its own, and sees each tick. Call these methods with no lock.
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
  // Called before each request, while its thread may still have the GIL.
  virtual void expect_request() = 0;
  // The address is 0 if the device or the system has no memory.
  virtual Placement place(Kind kind, const SourceOptions& source, int device, size_t size) = 0;
  virtual void release(uintptr_t address, Kind kind) noexcept = 0;
  // Gives back all that no live block needs.
  virtual void trim() noexcept = 0;

  virtual void begin_tick(Operator& op) noexcept = 0;
  virtual void end_tick(Operator& op) noexcept = 0;
  // Calls `sleep`, and lets other ticks run meanwhile. Returns the nanoseconds that this tick then
  // had to wait for its turn.
  virtual int64_t while_asleep(const std::function<void()>& sleep) noexcept = 0;

 protected:
  ~Inspector() = default;
};

// Set while any heap has an inspector. Every tick is then inspected, since any operator may touch
// that heap's memory.
inline std::atomic<Inspector*> tick_inspector{nullptr};

}  // namespace holopool
