// Turns the engine's figures into Python dicts, which are the only form in which Python sees them.
// `Snapshot`, in holopool/_snapshot.py, gives their types.
#include <nanobind/stl/vector.h>

#include "interpreter.h"

namespace holopool::python {

nb::dict describe(const Snapshot& snapshot) {
  nb::list subheaps;
  for (const SubheapSnapshot& subheap : snapshot.subheaps) {
    nb::dict fields, holders, waits_and_rises, kept, in_ticks, allocated, unknown, unseen, waited;
    nb::list hide_streams;
    for (size_t id = 0; id < subheap.holders.by_label.size(); ++id) {
      const HolderCounts& holder = subheap.holders.by_label[id];
      if (holder.in_use.peak || holder.allocations)
        holders[nb::int_(id)] =
            nb::make_tuple(holder.in_use.now, std::max(holder.in_use.now, holder.in_use.peak),
                           holder.blocks, holder.allocations);
      if (const Rises& rises = holder.rises; holder.in_use.peak || holder.waits)
        waits_and_rises[nb::int_(id)] = nb::make_tuple(holder.waits, rises.count, rises.by,
                                                       rises.latest.front(), rises.latest.back());
      if (const Kept& it = holder.kept; it.rises)
        kept[nb::int_(id)] =
            nb::make_tuple(it.least, it.rises, it.latest_tick, it.latest_bytes, it.latest_blocks);
      if (const TickUse& it = holder.in_ticks; holder.in_use.peak)
        in_ticks[nb::int_(id)] =
            nb::make_tuple(it.most_made_at_the_start + it.most_made_in_a_frame,
                           it.most_made_in_blocks, it.most_received, it.later_allocations);
      if (holder.allocated) allocated[nb::int_(id)] = holder.allocated;
      if (holder.unknown) unknown[nb::int_(id)] = holder.unknown;
      if (holder.hides_streams) hide_streams.append(id);
      if (holder.unseen) unseen[nb::int_(id)] = holder.unseen;
      if (holder.device_waits) waited[nb::int_(id)] = holder.device_waits;
    }
    fields["kind"] = subheap.kind;
    fields["holders"] = holders;
    fields["waits_and_rises"] = waits_and_rises;
    fields["kept"] = kept;
    fields["in_ticks"] = in_ticks;
    fields["allocated_by"] = allocated;
    fields["unknown_for"] = unknown;
    fields["hide_streams"] = hide_streams;
    fields["unseen_for"] = unseen;
    fields["device_waits_for"] = waited;
    fields["in_use"] = subheap.in_use.now;
    fields["peak_in_use"] = subheap.in_use.peak;
    fields["reserved"] = subheap.reserved.now;
    fields["peak_reserved"] = subheap.reserved.peak;
    fields["requested"] = subheap.requested.now;
    fields["peak_requested"] = subheap.requested.peak;
    fields["blocks"] = subheap.held_blocks.now;
    fields["peak_blocks"] = subheap.held_blocks.peak;
#define COPY(name) fields[#name] = subheap.name
    COPY(limit);
    COPY(pending);
    COPY(set_aside);
    COPY(driver_reserved);
    COPY(allocations);
    COPY(frees);
    COPY(failures);
    COPY(waits);
    COPY(system_calls);
    COPY(cache_hits);
    COPY(largest_request);
    COPY(largest_free);
    COPY(largest_idle);
    COPY(allocations_at_peak);
    COPY(device_waits);
    COPY(cap_raises);
#undef COPY
    subheaps.append(fields);
  }
  nb::dict result;
  result["subheaps"] = subheaps;
  result["peak_cached_in_ticks"] = snapshot.peak_cached_in_ticks;
  result["fences"] = snapshot.fences;
  result["limit"] = snapshot.limit;
  result["peak_in_use"] = snapshot.totals.in_use.peak;
  result["peak_reserved"] = snapshot.totals.reserved.peak;
  return result;
}

nb::dict describe(const Exhausted& error) {
  nb::dict result;
  result["cause"] = error.cause;
  result["hopeless"] = error.hopeless;
  result["kind"] = error.kind;
  result["size"] = error.size;
  result["waited"] = error.waited;
  result["device"] = error.device;
  result["device_available"] = error.memory.available;
  result["device_total"] = error.memory.total;
  nb::list awaited;
  for (uint32_t label : error.awaited_operators) awaited.append(label);
  result["awaited_operators"] = awaited;
  result["snapshot"] = describe(error.snapshot);
  result["shared"] = error.shared ? nb::object(describe(*error.shared)) : nb::none();
  return result;
}

}  // namespace holopool::python
