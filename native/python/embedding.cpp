// For a Python that is embedded in a C++ app (native/preload/). Such an app forks and exits with no
// word to Python, so these handlers pass those events on.
#include <pthread.h>

#include "interpreter.h"

namespace holopool::python {
namespace {

thread_local std::optional<PyGILState_STATE> gil_for_fork;

void before_fork() {
  if (!may_call_python() || PyGILState_Check()) return;  // Python's own fork needs no help
  gil_for_fork = PyGILState_Ensure();
  PyOS_BeforeFork();
}

template <void (*tell_python)()>
void after_fork() {
  if (!gil_for_fork) return;
  tell_python();
  PyGILState_Release(*std::exchange(gil_for_fork, std::nullopt));
}

// Python is never finalised, since the app's static objects may yet free their memory.
void run_exit_handlers() {
  if (!may_call_python()) return;
  const WithGil gil;
  try {
    nb::module_::import_("atexit").attr("_run_exitfuncs")();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("holopool's exit");
  }
}

}  // namespace

void bind_embedding(nb::module_& module) {
  module.def("join_the_host", [] {
    is_embedded = true;
    // After the engine's own fork handlers, so that the GIL is taken before its locks.
    pthread_atfork(before_fork, after_fork<PyOS_AfterFork_Parent>,
                   after_fork<PyOS_AfterFork_Child>);
  });
  // The handler that was registered last runs first.
  module.def("follow_exit_of_the_host", [] {
    atexit(run_exit_handlers);
    at_quick_exit(run_exit_handlers);
  });
}

}  // namespace holopool::python
