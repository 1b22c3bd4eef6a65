// The engine's enums, so that Python keeps no numbers of its own in step with them.
#include "engine/heap/live_block.h"
#include "engine/pipeline/pipeline.h"
#include "interpreter.h"

namespace holopool::python {

#define V(name) value(#name, E::name)

void bind_enums(nb::module_& module) {
  // clang-format off
  { using E = Kind; nb::enum_<E>(module, "Kind", nb::is_arithmetic())
      .V(pinned).V(device).V(system).V(managed); }
  { using E = trace::Event; nb::enum_<E>(module, "TraceEvent", nb::is_arithmetic())
      .V(note).V(allocate).V(free).V(give).V(take).V(reserved).V(wait).V(failure).V(end); }
  { using E = SourceType; nb::enum_<E>(module, "MemorySource")
      .V(system).V(pinned).V(managed).V(device_malloc).V(device_pool); }
  { using E = UnknownReaders; nb::enum_<E>(module, "UnknownReaders")
      .V(fence).V(pipeline).V(sync).V(trust).V(free); }
  { using E = FirstWrite; nb::enum_<E>(module, "FirstWrite")
      .V(unknown).V(own_stream).V(own_or_legacy_stream); }
  { using E = Claimant; nb::enum_<E>(module, "Claimant")
      .V(named).V(unnamed).V(anyone); }
  { using E = HostWait; nb::enum_<E>(module, "HostWait")
      .V(queued).V(for_cpu).V(all_named); }
  { using E = Fault; nb::enum_<E>(module, "Fault")
      .V(invalid_buffer).V(closed).V(cuda).V(capture).V(interrupted).V(config); }
  { using E = Exhausted::Cause; nb::enum_<E>(module, "Cause")
      .V(cap).V(total_cap).V(block_size).V(block_count).V(fragmentation).V(device).V(pending); }
  // clang-format on
}

#undef V

}  // namespace holopool::python
