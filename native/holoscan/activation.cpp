// Tells Python when each run of a GXF graph begins and ends.
//
// An app can be composed and started in many ways, but every run goes through the same four GXF
// calls in libholoscan_core: activate, run, wait and deactivate. We replace their entries in that
// library's import table. A failure of any of the first three ends the run, because GXF has then
// deactivated the graph by itself.
#include <nanobind/stl/string.h>

#include <cstring>
#include <thread>

#include "callbacks.h"
#include "imports.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

using GraphCall = Result(void* context);
struct {
  GraphCall *activate, *run, *wait, *deactivate;
} stock_graph;

nb::handle on_run_begin, on_run_end;  // never released
std::atomic<bool> runs_in_an_exit_handler{false};

// Python runs signal handlers only on its main thread, inside whatever code that thread is running.
// A KeyboardInterrupt there would cut our work short, and never reach the app. So we call from
// another thread, and the handler runs when the app next has control.
template <typename Call>
bool ask_python_undisturbed(const char* role, Call call) {
  Unblocked unblocked;
  unblocked.engage();
  bool answer = true;
  const auto ask = [&] { answer = ask_python(role, true, call); };
  try {
    std::thread(ask).join();
  } catch (const std::system_error&) {  // the process can start no more threads
    ask();
  }
  return answer;
}

// An operator that was waiting for memory has already raised KeyboardInterrupt for this Ctrl-C.
// Python's own handler is still due on the main thread, and would raise a second one.
void drop_repeated_interrupt() {
  ask_python("a signal's handler", true, [] {
    if (python::or_park(PyErr_CheckSignals) == 0) return true;
    if (PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    PyErr_Clear();
    return true;
  });
}

Result end_run(void* context, Result result) {
  ask_python_undisturbed("the end of a run", [&] {
    python::call_python(on_run_end, uintptr_t(context), result == kSuccess);
    return true;
  });
  if (python::waiter_raised_interrupt) drop_repeated_interrupt();
  if (runs_in_an_exit_handler.exchange(false)) python::exiting = true;
  return result;
}

Result end_run_if_failed(void* context, Result result) {
  return result == kSuccess ? result : end_run(context, result);
}

Result activate_graph(void* context) {
  python::waiter_raised_interrupt = false;
  // The app's exit handlers may run after ours, and Python is whole until they have all returned.
  if (Py_IsInitialized() && python::exiting.exchange(false)) runs_in_an_exit_handler = true;
  const bool may_run = ask_python_undisturbed("the start of a run", [&] {
    return python::call_python(on_run_begin, uintptr_t(context)).is(nb::handle(Py_True));
  });
  return end_run_if_failed(context, may_run ? stock_graph.activate(context) : kFailure);
}
Result run_graph(void* context) { return end_run_if_failed(context, stock_graph.run(context)); }
Result wait_for_graph(void* context) {
  const int is_a_python_thread = Py_IsInitialized() && PyGILState_GetThisThreadState();
  python::idle_python_threads += is_a_python_thread;
  const Result result = stock_graph.wait(context);
  python::idle_python_threads -= is_a_python_thread;
  return end_run_if_failed(context, result);
}
Result deactivate_graph(void* context) { return end_run(context, stock_graph.deactivate(context)); }

void report_runs(const std::string& core_path, nb::object on_begin, nb::object on_end) {
  const std::map<std::string, std::pair<GraphCall**, GraphCall*>> calls = {
      {"GxfGraphActivate", {&stock_graph.activate, activate_graph}},
      {"GxfGraphRunAsync", {&stock_graph.run, run_graph}},
      {"GxfGraphWait", {&stock_graph.wait, wait_for_graph}},
      {"GxfGraphDeactivate", {&stock_graph.deactivate, deactivate_graph}}};
  const Library core(core_path);
  std::set<std::string, std::less<>> names;
  for (const auto& [name, functions] : calls) {
    core.find(*functions.first, name);
    names.insert(name);
  }
  const auto found = find_imports(
      names, [](uintptr_t, const char* path) { return strstr(path, "libholoscan_core.so"); });
  const auto is_imported = [&](const std::string& name) { return found[0].entries.count(name); };
  if (found.size() != 1 || !std::all_of(names.begin(), names.end(), is_imported))
    refuse("libholoscan_core does not import GXF's calls that run a graph");

  on_run_begin = on_begin.release();
  on_run_end = on_end.release();
  for (const auto& [name, entry] : found[0].entries)
    replace_slot(entry.slot, erased(calls.at(name).second), name);
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_activation(nb::module_& module) {
  module.def("report_runs", gxf::report_runs);
  module.def("replaced_functions", [] {
    nb::list names;
    for (const std::string& name : gxf::replaced_functions()) names.append(name);
    return names;
  });
}
