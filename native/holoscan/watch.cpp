// Tells the engine when each operator ticks. Operators in C++ and in Python all tick through a
// GXFWrapper, and for one run each wrapper gets its own copy of its virtual table. A C++ operator's
// tick takes no GIL here.
#include "watch.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpp_streams.h"
#include "cuda_imports.h"
#include "python/pipeline.h"
#include "streams.h"
#include "tensor_releases.h"
#include "traffic.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

enum Method { kDeinitialize, kStart, kTick, kStop, kMethods };

struct {
  void** slots = nullptr;
  size_t slot_of[kMethods];
  size_t methods_of_an_operator;  // how many virtual ones holoscan::Operator has
  void* (*operator_of)(const void* wrapper);
  const std::shared_ptr<void>& (*dynamic_flows)(void* op);
} wrapper_class;

struct Watched {
  std::shared_ptr<Operator> op;
  std::shared_ptr<Traffic> traffic;  // null if back-pressure needs no counts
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
    // An operator may have loaded a library, such as an inference back end, as it started.
    if (!watched.op->ticks()) patch_new_libraries();
    watched.op->begin_tick(computing);
  }
  ~Tick() {
    watched_.op->end_tick(result == kSuccess);
    ticking = outer_;
    running_operator = outer_label_;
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
  const Watched& watched = *PerObjectVtable<Watched>::of(wrapper).data;
  if (watched.op->traits.in_python) run_late_releases();  // its tick takes the GIL anyway
  Tick tick(watched, method == kTick);
  return tick.result = call_stock(method, wrapper);
}

void unwatch(void* wrapper) {
  const std::unique_ptr<PerObjectVtable<Watched>> table(&PerObjectVtable<Watched>::of(wrapper));
  slots_of(wrapper) = wrapper_class.slots;
  delete table->data;
}

Result deinitialize_wrapper(void* wrapper) {
  unwatch(wrapper);
  return call_stock(kDeinitialize, wrapper);
}

void watch(void* wrapper, Watched watched) {
  auto* table = new PerObjectVtable<Watched>(wrapper_class.slots);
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
  wrapper_class.methods_of_an_operator = count_slots(core.slots("_ZTVN8holoscan8OperatorE"));
  Traffic::find_symbols(Library(standard_path));
  watch_streams(core, Library(cuda_path));
  wrapper_class.slots = core.slots(table);
}

bool can_watch(uintptr_t codelet) {
  return codelet && slots_of(reinterpret_cast<void*>(codelet)) == wrapper_class.slots;
}

// Call it before any operator starts. A wrapper of 0 stands for an operator that has none.
void watch_ticks(python::PipelineHandle& handle, const std::vector<uintptr_t>& wrappers,
                 const TrafficHandle* counter) {
  const std::shared_ptr<Traffic> traffic = counter ? counter->traffic : nullptr;
  std::vector<CppOperator> in_cpp;
  for (size_t index = 0; index < wrappers.size(); ++index) {
    Operator& op = (*handle.pipeline)[index];
    void* const wrapper = reinterpret_cast<void*>(wrappers[index]);
    if (!wrapper) continue;
    watch(wrapper, {op.share(), traffic, index});
    if (!op.traits.in_python) in_cpp.push_back({wrapper_class.operator_of(wrapper), &op});
  }
  tie_streams_made_for(in_cpp, wrapper_class.methods_of_an_operator);
}

}  // namespace

bool has_dynamic_flows(const void* wrapper) {
  return wrapper_class.dynamic_flows(wrapper_class.operator_of(wrapper)) != nullptr;
}

}  // namespace holopool::gxf

void holopool::python::bind_watch(nb::module_& module) {
  using namespace gxf;
  module.def("prepare_watch", prepare_watch);
  module.def("can_watch", can_watch);
  module.def("watch_ticks", watch_ticks, nb::arg(), nb::arg(), nb::arg().none());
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
      .def("counts",
           [](const TrafficHandle& self, const std::vector<size_t>& operators) {
             nb::list all;
             for (const Traffic::TickCounts& each : self.traffic->counts(operators))
               all.append(nb::make_tuple(each.ticks, each.ticking, each.sends_early, each.taken,
                                         each.sent, each.most_sent));
             return all;
           })
      .def("activity",
           [](const TrafficHandle& self, const std::vector<size_t>& operators) {
             return self.traffic->activity(operators);
           })
      .def("activity",
           [](const TrafficHandle& self) { return self.traffic->ticks_and_activity(0).second; })
      .def("ticks", [](const TrafficHandle& self,
                       size_t index) { return self.traffic->ticks_and_activity(index).first; })
      .def("capacity", [](const TrafficHandle& self, size_t index,
                          size_t port) { return self.traffic->capacity(index, port); })
      .def("queued", [](const TrafficHandle& self, size_t index, size_t port) {
        Unblocked unblocked;
        unblocked.engage();
        return self.traffic->queued(index, port);
      });
}
