// The engine's enums, so that Python keeps no numbers of its own in step with them.
#include "engine/live_block.h"
#include "interpreter.h"

namespace holopool::python {

#define VALUE(name) value(#name, Enum::name)

void bind_enums(nb::module_& module) {
  {
    using Enum = Kind;
    nb::enum_<Enum>(module, "Kind", nb::is_arithmetic())
        .VALUE(pinned)
        .VALUE(device)
        .VALUE(system)
        .VALUE(managed);
  }
  {
    using Enum = trace::Event;
    nb::enum_<Enum>(module, "TraceEvent", nb::is_arithmetic())
        .VALUE(note)
        .VALUE(allocate)
        .VALUE(free)
        .VALUE(give)
        .VALUE(take)
        .VALUE(reserved)
        .VALUE(wait)
        .VALUE(failure)
        .VALUE(end);
  }
  {
    using Enum = SourceType;
    nb::enum_<Enum>(module, "Source")
        .VALUE(system)
        .VALUE(pinned)
        .VALUE(managed)
        .VALUE(device_malloc)
        .VALUE(device_pool);
  }
  {
    using Enum = UnknownReaders;
    nb::enum_<Enum>(module, "UnknownReaders").VALUE(fence).VALUE(sync).VALUE(trust).VALUE(free);
  }
  {
    using Enum = Claimant;
    nb::enum_<Enum>(module, "Claimant").VALUE(named).VALUE(unnamed).VALUE(anyone);
  }
  {
    using Enum = HostWait;
    nb::enum_<Enum>(module, "HostWait").VALUE(queued).VALUE(for_cpu).VALUE(all_named);
  }
  {
    using Enum = Fault;
    nb::enum_<Enum>(module, "Fault")
        .VALUE(invalid_buffer)
        .VALUE(closed)
        .VALUE(cuda)
        .VALUE(capture)
        .VALUE(interrupted)
        .VALUE(config);
  }
  {
    using Enum = Exhausted::Cause;
    nb::enum_<Enum>(module, "Cause")
        .VALUE(cap)
        .VALUE(total_cap)
        .VALUE(block_size)
        .VALUE(block_count)
        .VALUE(fragmentation)
        .VALUE(device)
        .VALUE(pending);
  }
}

#undef VALUE

}  // namespace holopool::python
