// Calls Python from one of GXF's threads, which has no GIL and can take no exception.
#pragma once

#include "python/interpreter.h"
#include "python/signals.h"

namespace holopool::gxf {

// Returns what `call` returns, or `fallback` if Python has shut down or the call raised.
template <typename Value, typename Call>
Value ask_python(const char* role, Value fallback, Call call) noexcept {
  if (!python::may_call_python()) return fallback;
  const python::WithGil gil;
  try {
    return call();
  } catch (nanobind::python_error& error) {
    python::pass_on(error, role);
    return fallback;
  }
}

}  // namespace holopool::gxf
