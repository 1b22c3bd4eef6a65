// Adds a condition to an operator that has already been initialised, as `--budget` does to each
// source. Holoscan's own conditions must be given earlier, but GXF takes a new scheduling term
// until the graph is activated. For one run, a stock term gets its own copy of its virtual table,
// which leads to the run's turnstiles, and from there to a gate in Python.
#include <nanobind/stl/optional.h>

#include "callbacks.h"
#include "tables.h"
#include "turnstiles.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

enum ConditionType : int32_t { kReady = 1, kWaitTime = 3 };  // nvidia::gxf::SchedulingConditionType

class AddedCondition {
 public:
  AddedCondition(uintptr_t term, nb::handle condition, Turnstiles& turnstiles, size_t index)
      : term_(reinterpret_cast<void*>(term)),
        stock_slots_(slots_of(term_)),
        table_(stock_slots_),
        retry_time_(condition.attr("retry_time")),
        turnstiles_(turnstiles),
        index_(index) {
    table_.data = this;
    replace("9check_abiElPNS0_23SchedulingConditionTypeEPl", erased(check));
    slots_of(term_) = table_.slots;
  }
  // Call it at the end of the run. Until then the term points into this object, which Python must
  // keep alive.
  void remove() { slots_of(term_) = stock_slots_; }

 private:
  void replace(std::string_view suffix, void* function) {
    table_.slots[slot_named(stock_slots_, "", suffix) - stock_slots_] = function;
  }

  static Result check(void* term, int64_t now, ConditionType* type, int64_t* target_time) {
    const AddedCondition& self = *PerObjectVtable<AddedCondition>::of(term).data;
    const auto ask_the_gate = [&] {
      const nb::object time = python::call_python(self.retry_time_, now);
      return time.is_none() ? Turnstiles::kGoAhead : nb::cast<int64_t>(time);
    };
    const std::optional<int64_t> known = self.turnstiles_.poll(self.index_, now);
    const int64_t retry_time =
        known ? *known : ask_python("back-pressure", Turnstiles::kGoAhead, ask_the_gate);
    *type = retry_time < 0 ? kReady : kWaitTime;
    *target_time = retry_time < 0 ? now : retry_time;
    return kSuccess;
  }

  void* const term_;
  void** const stock_slots_;
  PerObjectVtable<AddedCondition> table_;
  const nb::object retry_time_;
  Turnstiles& turnstiles_;
  const size_t index_;
};

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_added_condition(nb::module_& module) {
  using gxf::Turnstiles;
  nb::class_<gxf::AddedCondition>(module, "AddedCondition")
      .def(nb::init<uintptr_t, nb::handle, Turnstiles&, size_t>(), nb::keep_alive<1, 4>())
      .def("remove", &gxf::AddedCondition::remove);
  nb::class_<Turnstiles>(module, "Turnstiles")
      .def("__init__",
           [](Turnstiles* self, const gxf::TrafficHandle& handle) {
             new (self) Turnstiles(handle.traffic);
           })
      .def("give_credit", &Turnstiles::give_credit)
      .def("take_back_all_credit", &Turnstiles::take_back_all_credit)
      .def("hold", &Turnstiles::hold, nb::arg(), nb::arg(), nb::arg().none())
      .def("is_a_first_frame_waiting", &Turnstiles::is_a_first_frame_waiting);
}
