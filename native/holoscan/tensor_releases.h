// Ends a tensor that came from Python when its last receiver drops it.
//
// Holoscan queues such a tensor's deleter for a thread of its own. The deleter needs the GIL, and
// the tensor may end inside one of GXF's locks, where waiting for the GIL could deadlock. But that
// thread costs every frame a few thread switches, and until it has run, a frame that nobody uses
// counts as live. So we take each deleter before it is queued, and run it at the first safe moment:
//
// - at once, if Python dropped the tensor in a tick, where no lock of GXF's is held, and the
//   deleter is quiet (see quiet_deleters.h);
// - otherwise it is a *late release*. It runs before the next Python operator's tick, or on
//   Holoscan's thread if that comes first.
#pragma once

namespace holopool::gxf {

// The tensors that end on this thread while it exists are released when it is destroyed. Make one
// only where Python is dropping an object. Outside a tick it does nothing.
class PromptReleases {
 public:
  PromptReleases();
  PromptReleases(const PromptReleases&) = delete;
  ~PromptReleases();

 private:
  bool is_outermost_;
};

// Call it with none of GXF's locks but the ticking entity's. It takes the GIL if there are any.
void run_late_releases();

}  // namespace holopool::gxf
