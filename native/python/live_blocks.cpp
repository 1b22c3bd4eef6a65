// Binds LiveBlock for Python. A caller often has only an array's address, and does not know which
// allocator it came from, so these functions look in every heap.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>

#include "arguments.h"
#include "buffer.h"
#include "engine/heap/live_block.h"

namespace holopool::python {
namespace {

using namespace nb::literals;

template <typename Result, typename... Arguments>
auto by_address(Result (LiveBlock::*method)(Arguments...)) {
  return [method](uintptr_t address, Arguments... arguments) -> bool {
    return with_block(address, [&](LiveBlock& block) { (block.*method)(arguments...); }).get();
  };
}

// Keeps a block live for as long as this object exists.
struct HeldBlock : Extent {
  std::optional<int> device;
  Export held;
};

std::unique_ptr<HeldBlock> hold(uintptr_t address) {
  Extent extent;
  const auto heap = with_block(address, [&](LiveBlock& block) { extent = block.extent(); });
  if (!heap || extent.freed) return nullptr;
  const auto device = heap->uses_cuda() ? std::optional(extent.allocation.device) : std::nullopt;
  return std::unique_ptr<HeldBlock>(
      new HeldBlock{extent, device, {heap, extent.allocation, false}});
}

}  // namespace

void bind_live_blocks(nb::module_& module) {
  nb::class_<HeldBlock>(module, "HeldBlock")
      .def_ro("address", &HeldBlock::address)
      .def_ro("nbytes", &HeldBlock::size)
      .def_ro("subdivided", &HeldBlock::subdivided)
      .def_ro("device", &HeldBlock::device)
      .def_prop_ro("kind", [](const HeldBlock& self) { return self.allocation.kind; });
  module.def("hold", hold);
  module.def("device_address", [](uintptr_t address) {
    with_block(address, [&](LiveBlock& block) { address = block.extent().device_address; });
    return address;
  });
  module.def("stream_to_wait_for", [](uintptr_t address) {
    std::optional<void*> stream;
    with_block(address, [&](LiveBlock& block) { stream = block.stream_to_wait_for(); });
    return stream ? std::optional(reinterpret_cast<uintptr_t>(*stream)) : std::nullopt;
  });
  module.def("name_stream", [](uintptr_t address, nb::handle stream) {
    const StreamArgument argument = read_stream(stream);
    nb::object unclaimed = nb::steal(static_cast<PyObject*>(argument.keepalive));
    const bool found = by_address(&LiveBlock::name_stream)(address, argument);
    if (found) unclaimed.release();
    drop_references();
    return found;
  });
  const auto def_with_stream = [&](const char* name, auto method) {
    module.def(
        name,
        [call = by_address(method)](uintptr_t address, nb::handle stream,
                                    std::optional<int> device) {
          return call(address, read_stream_handle(stream), device);
        },
        "address"_a, "stream"_a, "device"_a = nb::none());
  };
  def_with_stream("mark_stream", &LiveBlock::mark_stream);
  def_with_stream("make_follow", &LiveBlock::make_follow);
  module.def("note_export", [](uintptr_t address, uintptr_t stream, bool orders_it) {
    with_block(address, [&](LiveBlock& block) {
      if (orders_it) block.make_follow(reinterpret_cast<void*>(stream), {});
      block.note_export(reinterpret_cast<void*>(stream));
    });
  });
  module.def("wait_on_host", by_address(&LiveBlock::wait_on_host));
  module.def("grant_access", by_address(&LiveBlock::grant_access));
  module.def("forget_stream", [](nb::handle stream) {
    void* handle = read_stream_handle(stream);
    for (const auto& heap : Heap::all()) forget_stream(*heap, handle);
    drop_references();
  });
}

}  // namespace holopool::python
