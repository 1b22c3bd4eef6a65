#include "messages.h"

#include <nanobind/stl/vector.h>
#include <structmember.h>

#include "buffer.h"
#include "hooks.h"
#include "numpy_counting.h"

namespace holopool::python {
namespace {

// Never released.
struct {
  nb::handle namespace_type, dataclass_fields, cupy, ndarray, data, ptr;
} known;

bool is_a(PyObject* value, nb::handle type) {
  return PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(type.ptr()));
}

class MessageSearch {
 public:
  explicit MessageSearch(size_t most_in_a_container) : most_in_a_container_(most_in_a_container) {}

  // Returns how much of the allowance it has used.
  size_t look_at(nb::handle value, size_t allowance, int depth) {
    const size_t first = waiting_.size();
    const std::optional<size_t> cost = take_values_of(value.ptr(), allowance * (depth < kDeepest));
    if (!cost) {
      found.push_back(nb::borrow(value));
      return 0;
    }
    // A large part, such as a list of points, must leave enough for a frame that comes after it.
    size_t used = *cost;
    for (size_t at = first, end = waiting_.size(); at < end; ++at) {
      const size_t left = allowance - std::min(allowance, used);
      used += look_at(waiting_[at], at + 1 < end ? left / 2 : left, depth + 1);
    }
    waiting_.resize(first);
    return used;
  }

  std::vector<nb::object> found;

 private:
  static constexpr int kDeepest = 4;
  // What it costs to open a container, and to read a dataclass's field, against one item of a list.
  static constexpr size_t kCostOfOpening = 1, kCostOfAField = 4;

  // Adds a container's values to `waiting_`, and returns the cost. For any other object, nothing.
  std::optional<size_t> take_values_of(PyObject* value, size_t allowance) {
    const size_t most = std::min(most_in_a_container_, allowance);
    if (PyList_Check(value) || PyTuple_Check(value)) {
      const size_t count = std::min<size_t>(most, PySequence_Fast_GET_SIZE(value));
      for (size_t at = 0; at < count; ++at) take(PySequence_Fast_GET_ITEM(value, at));
      return count + kCostOfOpening;
    }
    if (PyDict_Check(value)) return take_values_of_a_dict(value, most);
    if (is_a(value, known.namespace_type)) return take_values_of_a_dict(dict_of(value), most);
    PyObject* const fields = _PyType_Lookup(Py_TYPE(value), known.dataclass_fields.ptr());
    if (!fields || !PyDict_Check(fields)) return {};
    return take_fields(value, nb::borrow(fields), std::min(most, allowance / kCostOfAField));
  }

  size_t take_values_of_a_dict(nb::handle dict, size_t most) {
    size_t count = 0;
    PyObject* each;
    for (Py_ssize_t at = 0; count < most && dict && PyDict_Next(dict.ptr(), &at, nullptr, &each);) {
      take(each);
      ++count;
    }
    return count + kCostOfOpening;
  }

  size_t take_fields(PyObject* instance, nb::object fields, size_t most) {
    size_t count = 0;
    nb::object dict;
    PyObject* name;
    for (Py_ssize_t at = 0; count < most && PyDict_Next(fields.ptr(), &at, &name, nullptr);) {
      ++count;
      if (!PyUnicode_CheckExact(name)) continue;
      PyObject* const slot = _PyType_Lookup(Py_TYPE(instance), name);
      if (slot && Py_IS_TYPE(slot, &PyMemberDescr_Type)) {
        const nb::object value =
            nb::steal(PyMemberDescr_Type.tp_descr_get(slot, instance, nullptr));
        value ? take(value.ptr()) : PyErr_Clear();  // a slot may never have been set
      } else if (const nb::object kept = nb::borrow(name); dict || (dict = dict_of(instance))) {
        if (PyObject* const value = PyDict_GetItem(dict.ptr(), name)) take(value);
      }
    }
    return count * kCostOfAField + kCostOfOpening;
  }

  static nb::object dict_of(PyObject* instance) {
    PyObject* const dict = PyObject_GenericGetDict(instance, nullptr);
    if (!dict) PyErr_Clear();
    return nb::steal(dict);
  }

  void take(PyObject* value) {
    const bool is_a_scalar = PyFloat_CheckExact(value) || PyLong_CheckExact(value) ||
                             PyUnicode_CheckExact(value) || PyBytes_CheckExact(value) ||
                             PyBool_Check(value) || value == Py_None;
    if (!is_a_scalar) waiting_.push_back(nb::borrow(value));
  }

  const size_t most_in_a_container_;
  // The references are owned, since a garbage collection could change the message meanwhile.
  std::vector<nb::object> waiting_;
};

}  // namespace

nb::handle cupy_array_type() {
  static nb::handle type;  // never released
  PyObject* const cupy =
      type ? nullptr : PyDict_GetItem(PyImport_GetModuleDict(), known.cupy.ptr());
  if (cupy && PyModule_Check(cupy)) {
    PyObject* const found = PyDict_GetItem(PyModule_GetDict(cupy), known.ndarray.ptr());
    if (found && PyType_Check(found)) type = nb::handle(found).inc_ref();
  }
  return type;
}

std::vector<nb::object> values_in(nb::handle message, MessageLimits limits) {
  MessageSearch search(limits.in_a_container);
  search.look_at(message, limits.in_all, 0);
  return std::move(search.found);
}

uintptr_t array_address(nb::handle value) {
  if (PyArray_Check(value.ptr()))
    return reinterpret_cast<uintptr_t>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(value.ptr())));
  if (is_a(value.ptr(), package.buffer_type)) {
    const Buffer& buffer = *nb::inst_ptr<Buffer>(value);
    return nb::inst_ready(value) && !buffer.is_freed() ? buffer.address : 0;
  }
  const nb::handle cupy_array = cupy_array_type();
  if (!cupy_array || !is_a(value.ptr(), cupy_array)) return 0;
  // Through CuPy's own class, since a subclass may have a `data` of its own.
  const nb::object data = nb::getattr(cupy_array, known.data);
  const nb::object pointer =
      nb::steal(Py_TYPE(data.ptr())->tp_descr_get(data.ptr(), value.ptr(), nullptr));
  if (!pointer) throw nb::python_error();
  return pointer.is_none() ? 0 : nb::cast<uintptr_t>(nb::getattr(pointer, known.ptr));
}

void bind_messages(nb::module_& module) {
  const auto name = PyUnicode_InternFromString;
  known = {nb::object(nb::module_::import_("types").attr("SimpleNamespace")).release(),
           name("__dataclass_fields__"),
           name("cupy"),
           name("ndarray"),
           name("data"),
           name("ptr")};
  module.def(
      "values_in",
      [](nb::handle message, size_t in_a_container, size_t in_all) {
        return values_in(message, {in_a_container, in_all});
      },
      nb::arg().none(), nb::arg("in_a_container") = kCountingLimits.in_a_container,
      nb::arg("in_all") = kCountingLimits.in_all);
  module.def("array_address", array_address, nb::arg().none());
}

}  // namespace holopool::python
