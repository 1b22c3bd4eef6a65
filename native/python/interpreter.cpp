#include "interpreter.h"

#include <pthread.h>

#include <deque>

#include "signals.h"

namespace holopool::python {

Package package;
std::atomic<bool> references_to_drop{false}, waiter_raised_interrupt{false}, exiting{false};
thread_local bool in_library_hook = false, in_torch_hook = false;

namespace {

// Leaked, since deleters may run while static objects are destroyed.
struct Dropped {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::deque<std::function<void()>> calls;
}& dropped = *new Dropped;

void* let_go() { return Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr; }

void take_back(void* state) {
  or_park([=] {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
    return 0;
  });
}

// A finaliser could allocate, so references are not dropped under the heap's lock.
void drop_later(void* object) {
  std::lock_guard guard(dropped.mutex);
  dropped.objects.push_back(static_cast<PyObject*>(object));
  references_to_drop = true;
}

nb::object fault_exception(const Error& error) {
  return call_python(package.faults[nb::cast(error.fault)], error.what());
}

nb::object current_exception(nb::handle explainer) {
  try {
    throw;
  } catch (const Exhausted& error) {
    return call_python(explainer.attr("exhausted"), describe(error));
  } catch (const KindNotServed& error) {
    return call_python(explainer.attr("not_served"), error.kind);
  } catch (const Error& error) {
    return fault_exception(error);
  }
}

}  // namespace

void run_later(std::function<void()> call) {
  if (!may_call_python()) return;
  {
    std::lock_guard guard(dropped.mutex);
    dropped.calls.push_back(std::move(call));
    references_to_drop = true;
  }
  Py_AddPendingCall(
      [](void*) {
        drop_references();
        return 0;
      },
      nullptr);
}

void drop_references_now() {
  while (!in_library_hook) {
    std::unique_lock lock(dropped.mutex);
    if (!dropped.calls.empty()) {
      const std::function<void()> call = std::move(dropped.calls.front());
      dropped.calls.pop_front();
      lock.unlock();
      const nb::error_scope earlier_error;
      call();
      continue;
    }
    if (dropped.objects.empty()) return references_to_drop.store(false);
    PyObject* object = dropped.objects.back();
    dropped.objects.pop_back();
    lock.unlock();
    or_park([=] {
      Py_DECREF(object);
      return 0;
    });
  }
}

void raise_current_exception(nb::handle explainer) {
  drop_references();
  // After Ctrl-C, the handler's own exception comes first.
  if (PyErr_CheckSignals() == 0) {
    set_error(current_exception(explainer));
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) waiter_raised_interrupt = true;
  }
  throw nb::python_error();
}

void log_current_exception(nb::handle explainer, const char* method) noexcept {
  if (!may_call_python()) return;
  const WithGil gil;
  nb::error_scope earlier_error;
  // Run pending signal handlers first. Otherwise a KeyboardInterrupt would be raised inside the
  // logging, and be reported as a fault there.
  if (or_park(PyErr_CheckSignals)) raise_later(nb::python_error());
  try {
    call_python(explainer.attr(method), current_exception(explainer));
  } catch (nb::python_error& error) {
    pass_on(error, "logging a failed allocation");
  } catch (const std::exception& error) {
    fprintf(stderr, "holopool: %s\n", error.what());
  }
}

static bool has_other_threads() {
  if (in_torch_hook || !may_call_python()) return true;
  const WithGil gil;
  int threads = 0;
  for (PyThreadState* each = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); each;
       each = PyThreadState_Next(each))
    ++threads;
  return threads > 1 + idle_python_threads;
}

void bind_interpreter(nb::module_& module) {
  interpreter = {let_go, take_back, drop_later, watch_signals};
  interpreter.has_other_threads = has_other_threads;
  pthread_atfork(nullptr, nullptr, [] { idle_python_threads = 0; });
  module.def("add_idle_threads", [](int count) { idle_python_threads += count; });
  // Before the heaps' own handlers, which are then the first to lock.
  const auto unlock = [] { dropped.mutex.unlock(); };
  pthread_atfork([] { dropped.mutex.lock(); }, unlock, unlock);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { exiting = true; }));
  const auto pause_timer =
      nb::cpp_function(IdleTimer::pause, nb::call_guard<nb::gil_scoped_release>());
  nb::module_::import_("atexit").attr("register")(pause_timer);
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = pause_timer,
      nb::arg("after_in_parent") = nb::cpp_function(IdleTimer::resume));

  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      set_error(fault_exception(error));
    }
  });

  module.def("set_faults", [](nb::dict faults) { package.faults = faults.release(); });
  module.def("set_buffer_type", [](nb::object type) { package.buffer_type = type.release(); });
  module.def("set_converters", [](nb::handle converters) {
    const auto lend = [&](const char* name) { return nb::object(converters.attr(name)).release(); };
    package.to_size = lend("to_size");
    package.to_shape = lend("to_shape");
    package.to_dtype = lend("to_dtype");
    package.to_kind = lend("to_kind");
    package.to_stream = lend("to_stream");
    package.to_address = lend("to_address");
    package.to_alignment = lend("to_alignment");
  });
  module.def("keep_forever", [](nb::object object) { object.release(); });
}

}  // namespace holopool::python
