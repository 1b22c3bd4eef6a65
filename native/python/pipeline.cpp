// Builds the engine's pipeline from a graph. On GXF, native/holoscan/watch.cpp then reports the
// ticks. Holoscan 5's adapter and the tests report them through the methods that are bound here.
#include "pipeline.h"

#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "cuda/calls.h"
#include "holoscan/watch.h"

namespace holopool::python {
namespace {

OperatorTraits read_traits(nb::handle node) {
  const nb::object described = node.attr("traits");
  const auto flag = [&](const char* name) { return nb::cast<bool>(described.attr(name)); };
  OperatorTraits traits;
  traits.label = nb::cast<uint32_t>(node.attr("label"));
  traits.next = nb::cast<std::vector<size_t>>(node.attr("next"));
  traits.watched = flag("watched");
  traits.known = flag("known");
  traits.needs_blocking = flag("needs_blocking");
  traits.forwards = flag("forwards");
  traits.in_python = flag("in_python");
  traits.borrows_streams = flag("borrows_streams");
  traits.first_write = nb::cast<FirstWrite>(described.attr("first_write"));
  traits.period = nb::cast<int64_t>(node.attr("period"));
  const auto wrapper = reinterpret_cast<void*>(nb::cast<uintptr_t>(node.attr("wrapper")));
  traits.sends_early = [always = flag("sends_early"), wrapper] {
    return always || (wrapper && gxf::has_dynamic_flows(wrapper));
  };
  return traits;
}

}  // namespace

PipelineHandle::PipelineHandle(nb::sequence nodes) {
  std::vector<OperatorTraits> traits;
  for (nb::handle node : nodes) traits.push_back(read_traits(node));
  pipeline = std::make_shared<Pipeline>(std::move(traits));
  ++IdleTimer::runs_under_way;
}

PipelineHandle::~PipelineHandle() {
  end();
  for (const auto& [handle, stream] : streams) stream->note_destroyed();
}

void bind_pipeline(nb::module_& module) {
  nb::class_<PipelineHandle>(module, "Pipeline")
      .def(nb::init<nb::sequence>())
      .def("end", &PipelineHandle::end)
      .def("note_that_it_ticks_one_at_a_time",
           [](PipelineHandle& self) { self.pipeline->ticks_one_at_a_time = true; })
      .def(
          "begin_tick",
          [](PipelineHandle& self, size_t index, bool computing) {
            (ticking = &(*self.pipeline)[index])->begin_tick(computing);
            running_operator = ticking->traits.label;
          },
          nb::arg(), nb::arg() = true)
      .def("ticks",
           [](PipelineHandle& self, size_t index) { return (*self.pipeline)[index].ticks(); })
      .def("tie", [](PipelineHandle& self, size_t index,
                     const MadeStream& made) { made.tie_to((*self.pipeline)[index]); })
      .def("give",
           [](PipelineHandle& self, size_t index, nb::handle given) {
             void* const handle = read_stream_handle(given);
             if (!self.streams.count(handle)) {
               self.streams.emplace(handle, OperatorStream::adopt(handle, cuda::current_device()));
               self.keepalives.append(given);
             }
             (*self.pipeline)[index].give(self.streams[handle], true);
           })
      .def("end_tick", [](PipelineHandle& self, size_t index, bool succeeded) {
        (*self.pipeline)[index].end_tick(succeeded);
        ticking = nullptr;
        running_operator = 0;
      });
}

}  // namespace holopool::python
