// Lets Python feed the engine a pipeline, with no Holoscan.
#include "pipeline.h"

#include <nanobind/stl/vector.h>

#include <map>

#include "arguments.h"
#include "cuda/calls.h"

namespace holopool::python {
namespace {

struct FedPipeline {
  ~FedPipeline() {
    for (const auto& [handle, stream] : streams) stream->die();
  }
  std::shared_ptr<Pipeline> pipeline;
  std::map<void*, std::shared_ptr<OperatorStream>> streams;
  nb::list keepalives;
};

}  // namespace

OperatorTraits read_traits(nb::handle node) {
  const nb::object habits = node.attr("habits");
  const auto flag = [&](const char* name) { return nb::cast<bool>(habits.attr(name)); };
  OperatorTraits traits;
  traits.label = nb::cast<uint32_t>(node.attr("label"));
  traits.next = nb::cast<std::vector<size_t>>(node.attr("next"));
  traits.watched = flag("watched"), traits.known = flag("known");
  traits.needs_blocking = flag("needs_blocking"), traits.forwards = flag("forwards");
  traits.releases_late = flag("releases_late"), traits.borrows_streams = flag("borrows_streams");
  traits.first_write = nb::cast<FirstWrite>(habits.attr("first_write"));
  traits.sends_early = [always = flag("sends_early")] { return always; };
  return traits;
}

void bind_pipeline(nb::module_& module) {
  nb::class_<FedPipeline>(module, "Pipeline")
      .def("__init__",
           [](FedPipeline* self, nb::sequence nodes) {
             std::vector<OperatorTraits> traits;
             for (nb::handle node : nodes) traits.push_back(read_traits(node));
             new (self) FedPipeline{std::make_shared<Pipeline>(std::move(traits)), {}, {}};
           })
      .def(
          "begin_tick",
          [](FedPipeline& self, size_t index, bool computing) {
            (ticking = &(*self.pipeline)[index])->begin_tick(computing);
            running_operator = ticking->traits.label;
          },
          nb::arg(), nb::arg() = true)
      .def("ticks", [](FedPipeline& self, size_t index) { return (*self.pipeline)[index].ticks(); })
      .def("tie", [](FedPipeline& self, size_t index,
                     const MadeStream& made) { made.tie_to((*self.pipeline)[index]); })
      .def("give",
           [](FedPipeline& self, size_t index, nb::handle given) {
             void* const handle = read_stream_handle(given);
             if (!self.streams.count(handle)) {
               self.streams.emplace(handle, OperatorStream::adopt(handle, cuda::current_device()));
               self.keepalives.append(given);
             }
             (*self.pipeline)[index].give(self.streams[handle], true);
           })
      .def("end_tick", [](FedPipeline& self, size_t index, bool succeeded) {
        (*self.pipeline)[index].end_tick(succeeded);
        ticking = nullptr, running_operator = 0;
      });
}

}  // namespace holopool::python
