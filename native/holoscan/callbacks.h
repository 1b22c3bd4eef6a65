// Calls Python from one of GXF's threads, which has no GIL and can take no exception.
#pragma once

#include "python/interpreter.h"
#include "python/signals.h"

namespace holopool::gxf {

// Returns what `call` returns, or `fallback` if Python has shut down or the call raised.
//
// Python runs a signal's handler inside the first Python code that the main thread reaches, which
// may be this call. The KeyboardInterrupt is meant for the app, so the call is made again, and the
// exception is raised once the app has control.
template <typename Value, typename Call>
Value ask_python(const char* role, Value fallback, Call call) noexcept {
  if (!python::may_call_python()) return fallback;
  const python::WithGil gil;
  try {
    try {
      return call();
    } catch (nanobind::python_error& error) {
      if (error.matches(PyExc_Exception)) throw;
      const Value value = call();
      if (!python::waiter_raised_interrupt) python::raise_later(error);
      return value;
    }
  } catch (nanobind::python_error& error) {
    python::pass_on(error, role);
  }
  return fallback;
}

}  // namespace holopool::gxf
