// Tells the engine when each operator ticks. Operators in C++ and in Python all tick through a
// GXFWrapper, and for one run each wrapper gets its own copy of its virtual table. A tick takes no
// GIL here.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/pipeline.h"
#include "streams.h"
#include "traffic.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

enum Method { kDeinitialize, kStart, kTick, kStop, kMethods };

struct {
  void** slots = nullptr;
  size_t slot_of[kMethods];
  void* (*operator_of)(const void* wrapper);
  const std::shared_ptr<void>& (*dynamic_flows)(void* op);
} wrapper_class;

struct Watched {
  std::shared_ptr<Operator> op;
  std::shared_ptr<Traffic> traffic;  // null if nobody asks
  size_t index;
};

Result call_stock(Method method, void* wrapper) {
  void* const function = wrapper_class.slots[wrapper_class.slot_of[method]];
  return reinterpret_cast<Result (*)(void*)>(function)(wrapper);
}

class Tick {
 public:
  Tick(const Watched& watched, bool computing)
      : watched_(watched), traffic_(computing ? watched.traffic.get() : nullptr) {
    if (traffic_) traffic_->begin_tick(watched.index);
    watched.op->begin_tick(computing);
  }
  ~Tick() {
    watched_.op->end_tick(result == kSuccess);
    ticking = outer_, running_operator = outer_label_;
    if (traffic_) traffic_->end_tick(watched_.index, watched_.op->traits.sends_early());
  }
  Result result = kFailure;

 private:
  const Watched& watched_;
  Traffic* const traffic_;
  Operator* const outer_ = std::exchange(ticking, watched_.op.get());
  const uint32_t outer_label_ = std::exchange(running_operator, ticking->traits.label);
};

template <Method method>
Result as_a_tick(void* wrapper) {
  Tick tick(*OwnTable<Watched>::of(wrapper).data, method == kTick);
  return tick.result = call_stock(method, wrapper);
}

void unwatch(void* wrapper) {
  const std::unique_ptr<OwnTable<Watched>> table(&OwnTable<Watched>::of(wrapper));
  slots_of(wrapper) = wrapper_class.slots;
  delete table->data;
}

Result deinitialize_wrapper(void* wrapper) {
  return unwatch(wrapper), call_stock(kDeinitialize, wrapper);
}

void watch(void* wrapper, Watched watched) {
  auto* table = new OwnTable<Watched>(wrapper_class.slots);
  table->data = new Watched(std::move(watched));
  void* const ours[] = {erased(deinitialize_wrapper), erased(as_a_tick<kStart>),
                        erased(as_a_tick<kTick>), erased(as_a_tick<kStop>)};
  for (int method = 0; method < kMethods; ++method)
    table->slots[wrapper_class.slot_of[method]] = ours[method];
  slots_of(wrapper) = table->slots;
}

void prepare_watch(const std::string& core_path, const std::string& standard_path,
                   const std::string& cuda_path) {
  const Library core(core_path);
  const std::string table = "_ZTVN8holoscan3gxf10GXFWrapperE", type = "8holoscan3gxf10GXFWrapper";
  const char* const methods[] = {"12deinitializeEv", "5startEv", "4tickEv", "4stopEv"};
  for (int method = 0; method < kMethods; ++method)
    wrapper_class.slot_of[method] =
        core.slot(table, "_ZN" + type + methods[method]) - core.slots(table);
  core.find(wrapper_class.operator_of, "_ZNK" + type + "2opEv");
  core.find(wrapper_class.dynamic_flows, "_ZN8holoscan8Operator13dynamic_flowsEv");
  Traffic::find_symbols(Library(standard_path));
  watch_streams(core, Library(cuda_path));
  wrapper_class.slots = core.slots(table);
}

bool can_watch(uintptr_t codelet) {
  return codelet && slots_of(reinterpret_cast<void*>(codelet)) == wrapper_class.slots;
}

// With dynamic flows, Holoscan delivers messages inside the tick.
OperatorTraits traits_of(nb::handle node) {
  OperatorTraits traits = python::read_traits(node);
  const auto wrapper = reinterpret_cast<void*>(nb::cast<uintptr_t>(node.attr("wrapper")));
  if (!traits.sends_early())
    traits.sends_early = [wrapper] {
      return wrapper_class.dynamic_flows(wrapper_class.operator_of(wrapper)) != nullptr;
    };
  return traits;
}

// One run of one fragment. Make it before any operator starts.
class Watch {
 public:
  Watch(nb::sequence nodes, std::shared_ptr<Traffic> traffic) {
    std::vector<OperatorTraits> traits;
    for (nb::handle node : nodes) traits.push_back(traits_of(node));
    releases_late_ =
        std::any_of(traits.begin(), traits.end(), [](auto& each) { return each.releases_late; });
    ticks_.resize(traits.size());
    pipeline_ = std::make_shared<Pipeline>(std::move(traits));
    for (size_t index = 0; index < nb::len(nodes); ++index)
      if (const auto wrapper = nb::cast<uintptr_t>(nodes[index].attr("wrapper")))
        watch(reinterpret_cast<void*>(wrapper), {(*pipeline_)[index].share(), traffic, index});
    pipelines_releasing_late += releases_late_;
  }
  ~Watch() { end(); }
  void end() {
    pipelines_releasing_late -= std::exchange(releases_late_, false);
    ticks(), pipeline_.reset();
  }
  void tie(size_t index, const python::MadeStream& made) { made.tie_to((*pipeline_)[index]); }
  bool is_running() const { return pipeline_ != nullptr; }
  const std::vector<uint64_t>& ticks() {
    for (size_t index = 0; pipeline_ && index < ticks_.size(); ++index)
      ticks_[index] = (*pipeline_)[index].ticks();
    return ticks_;
  }

 private:
  bool releases_late_;
  std::shared_ptr<Pipeline> pipeline_;
  std::vector<uint64_t> ticks_;
};

// Holoscan drops its share on threads with no GIL, so the Python object only has another.
struct TrafficHandle {
  std::shared_ptr<Traffic> traffic;
};

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_watch(nb::module_& module) {
  using namespace gxf;
  module.def("prepare_watch", prepare_watch);
  module.def("can_watch", can_watch);
  module.def("ignore_streams", [](bool ignores) { ignores_streams = ignores; });

  using Addresses = std::vector<std::vector<uintptr_t>>;
  nb::class_<TrafficHandle>(module, "Traffic")
      .def("__init__",
           [](TrafficHandle* self, const Addresses& receivers, const Addresses& transmitters) {
             std::vector<Traffic::Ports> ports;
             for (size_t index = 0; index < receivers.size(); ++index)
               ports.push_back({receivers[index], transmitters.at(index)});
             new (self) TrafficHandle{std::make_shared<Traffic>(std::move(ports))};
           })
      .def("figures",
           [](const TrafficHandle& self) {
             nb::list all;
             for (const Traffic::Figures& each : self.traffic->figures())
               all.append(nb::make_tuple(each.ticks, each.ticking, each.sends_early, each.taken,
                                         each.sent, each.most_sent));
             return all;
           })
      .def("activity",
           [](const TrafficHandle& self, const std::vector<size_t>& operators) {
             return self.traffic->activity(operators);
           })
      .def("capacity", [](const TrafficHandle& self, size_t index,
                          size_t port) { return self.traffic->capacity(index, port); })
      .def("queued", [](const TrafficHandle& self, size_t index, size_t port) {
        Unblocked unblocked;
        return unblocked.engage(), self.traffic->queued(index, port);
      });

  nb::class_<Watch>(module, "Watch")
      .def(
          "__init__",
          [](Watch* self, nb::sequence nodes, const TrafficHandle* handle) {
            new (self) Watch(nodes, handle ? handle->traffic : nullptr);
          },
          nb::arg(), nb::arg().none())
      .def_prop_ro("is_running", &Watch::is_running)
      .def("tie", &Watch::tie)
      .def("ticks", &Watch::ticks)
      .def("end", &Watch::end);
}
