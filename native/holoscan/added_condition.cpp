// Adds a condition to an operator that has already been initialised, as `--budget` does to each
// source. Holoscan's own conditions must be given earlier, but GXF takes a new scheduling term
// until the graph is activated. For one run, a stock term gets its own copy of its virtual table,
// which leads to a PollingCondition in Python.
#include "callbacks.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

enum ConditionType : int32_t { kReady = 1, kWaitTime = 3 };  // nvidia::gxf::SchedulingConditionType

class AddedCondition {
 public:
  AddedCondition(uintptr_t term, nb::handle condition)
      : term_(reinterpret_cast<void*>(term)),
        stock_slots_(slots_of(term_)),
        table_(stock_slots_),
        retry_time_(condition.attr("retry_time")),
        on_tick_(condition.attr("on_tick")) {
    table_.data = this;
    replace("9check_abiElPNS0_23SchedulingConditionTypeEPl", erased(check));
    replace("13onExecute_abiEl", erased(on_execute));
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
    const int64_t retry_time = ask_python("back-pressure", int64_t(-1), [&] {
      const nb::object time = python::call_python(self.retry_time_, now);
      return time.is_none() ? int64_t(-1) : nb::cast<int64_t>(time);
    });
    *type = retry_time < 0 ? kReady : kWaitTime;
    *target_time = retry_time < 0 ? now : retry_time;
    return kSuccess;
  }

  static Result on_execute(void* term, int64_t) {
    const AddedCondition& self = *PerObjectVtable<AddedCondition>::of(term).data;
    return ask_python("back-pressure", kSuccess, [&] {
      python::call_python(self.on_tick_);
      return kSuccess;
    });
  }

  void* const term_;
  void** const stock_slots_;
  PerObjectVtable<AddedCondition> table_;
  const nb::object retry_time_, on_tick_;
};

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_added_condition(nb::module_& module) {
  nb::class_<gxf::AddedCondition>(module, "AddedCondition")
      .def(nb::init<uintptr_t, nb::handle>())
      .def("remove", &gxf::AddedCondition::remove);
}
