// Our `receive` for Python operators on Holoscan 3 and 4, which counts what they get under their
// names. It runs no Python code, since in a tick the CPU's caches are cold and a call costs 3 µs.
#include "arguments.h"
#include "engine/heap/live_block.h"
#include "holds.h"
#include "messages.h"

namespace holopool::python {
namespace {

// Never released.
struct {
  nb::handle stock_receive, tensor_type, hold_name, data_name;
  nb::handle note_message = {};  // the sanitizer's, or null
} receipts;

bool is_a_tensor(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(),
                            reinterpret_cast<PyTypeObject*>(receipts.tensor_type.ptr()));
}

void note_received_tensor(nb::handle tensor) {
  const uintptr_t address = plain_count(nb::getattr(tensor, receipts.data_name));
  if (std::optional<SharedReceipt> hold = add_hold(address, false))
    nb::setattr(tensor, receipts.hold_name, nb::cast(std::move(*hold)));
}

bool is_a_dict_of_tensors(nb::handle message) {
  if (!PyDict_CheckExact(message.ptr())) return false;
  for (const auto [name, value] : nb::borrow<nb::dict>(message))
    if (!is_a_tensor(value)) return false;
  return true;
}

PyObject* receive(PyObject*, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
  try {
    nb::object message = vectorcall(receipts.stock_receive, arguments, count, keywords);
    if (is_a_dict_of_tensors(message))  // of any size, since Holoscan has just made each of them
      for (const auto [name, tensor] : nb::borrow<nb::dict>(message)) note_received_tensor(tensor);
    else
      for (const nb::object& value : values_in(message, kCountingLimits))
        is_a_tensor(value) ? note_received_tensor(value) : note_received_array(value);
    if (receipts.note_message) call_python(receipts.note_message, message);
    return message.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

nb::object noting_receive(nb::object stock, nb::object tensor_type, nb::object hold_name) {
  static PyMethodDef method{"receive",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(receive)),
                            METH_FASTCALL | METH_KEYWORDS, nullptr};
  method.ml_doc = nb::borrow<nb::str>(nb::str(stock.attr("__doc__")).release()).c_str();
  receipts = {stock.release(), tensor_type.release(), hold_name.release(),
              PyUnicode_InternFromString("data")};
  return nb::steal(PyInstanceMethod_New(nb::steal(PyCFunction_New(&method, nullptr)).ptr()));
}

// NumPy views of a message, or None unless it is a dict of tensors that are counted already, and
// that no GPU has work on.
nb::object as_host_arrays(nb::handle message) {
  if (!receipts.tensor_type || !is_a_dict_of_tensors(message)) return nb::none();
  nb::dict arrays;
  for (const auto [name, tensor] : nb::borrow<nb::dict>(message)) {
    const nb::object hold = nb::getattr(tensor, receipts.hold_name, nb::none());
    if (!nb::isinstance<SharedReceipt>(hold)) return nb::none();
    const SharedReceipt& held = *nb::inst_ptr<SharedReceipt>(hold);
    const nb::object array = held.counts && held.receipt->is_plain_system_memory()
                                 ? array_by_its_interface(tensor)
                                 : nb::object();
    if (!array) return nb::none();
    arrays[name] = array;
  }
  return arrays;
}

// Holoscan sets a tensor's CUDA array interface as an attribute. This descriptor sees who reads it.
// The references are never released.
struct {
  nb::handle name, torch, note_torchs_stream;
} interface;

PyObject* get_interface(PyObject* tensor, void*) {
  try {
    const nb::object dict = nb::steal(PyObject_GenericGetDict(tensor, nullptr));
    nb::object found =
        nb::borrow(dict ? PyDict_GetItem(dict.ptr(), interface.name.ptr()) : nullptr);
    if (!found)
      return PyErr_Format(PyExc_AttributeError, "this tensor has no %U", interface.name.ptr());
    if (PyDict_GetItem(PyImport_GetModuleDict(), interface.torch.ptr()))
      call_python(interface.note_torchs_stream);
    with_block(plain_count(nb::getattr(tensor, receipts.data_name)),
               [](LiveBlock& block) { block.note_export(nullptr); });
    return found.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

int set_interface(PyObject* tensor, PyObject* value, void*) {
  const nb::object dict = nb::steal(PyObject_GenericGetDict(tensor, nullptr));
  if (!dict) return -1;
  return value ? PyDict_SetItem(dict.ptr(), interface.name.ptr(), value)
               : PyDict_DelItem(dict.ptr(), interface.name.ptr());
}

nb::object noting_interface(nb::object note_torchs_stream) {
  static PyGetSetDef definition{"__cuda_array_interface__", get_interface, set_interface, nullptr,
                                nullptr};
  interface = {PyUnicode_InternFromString(definition.name), PyUnicode_InternFromString("torch"),
               note_torchs_stream.release()};
  return nb::steal(
      PyDescr_NewGetSet(reinterpret_cast<PyTypeObject*>(receipts.tensor_type.ptr()), &definition));
}

}  // namespace

void bind_receive(nb::module_& module) {
  module.def("noting_interface", noting_interface);
  module.def("noting_receive", noting_receive);
  module.def("show_messages_to", [](nb::callable note) { receipts.note_message = note.release(); });
  module.def("as_host_arrays", as_host_arrays, nb::arg().none());
}

}  // namespace holopool::python
