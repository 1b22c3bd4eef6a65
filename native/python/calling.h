// Calling into Python from C++, on any thread and at any time. A plain call can abort the process
// if the interpreter is exiting, so all calls from the engine's frames go through these helpers.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <iterator>

namespace holopool::python {

namespace nb = nanobind;

// At exit, Python ends a daemon thread wherever it next wants the GIL, by unwinding its stack. That
// would abort the process in our frames. So a call that may want the GIL goes through this, which
// puts such a thread to sleep for good instead.
template <typename Call>
auto or_park(Call call) {
  struct Parking {
    ~Parking() {
      while (unwinding) pause();
    }
    bool unwinding = true;
  } parking;
  const auto result = call();
  parking.unwinding = false;
  return result;
}

inline nb::object vectorcall(nb::handle callable, PyObject* const* arguments, size_t count,
                             PyObject* keywords = nullptr) {
  PyObject* result =
      or_park([&] { return PyObject_Vectorcall(callable.ptr(), arguments, count, keywords); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

template <typename... Arguments>
nb::object call_python(nb::handle callable, Arguments&&... arguments) {
  const nb::object objects[] = {nb::object(), nb::cast(std::forward<Arguments>(arguments))...};
  PyObject* pointers[std::size(objects)];
  for (size_t at = 0; at < std::size(objects); ++at) pointers[at] = objects[at].ptr();
  return vectorcall(callable, pointers + 1, sizeof...(arguments) | PY_VECTORCALL_ARGUMENTS_OFFSET);
}

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_ = or_park(PyGILState_Ensure);
};

}  // namespace holopool::python
