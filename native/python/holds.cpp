// Counts a block under an operator for as long as it has the tensor that it received.
#include <dlpack/dlpack.h>

#include "arguments.h"
#include "engine/counting/counted_memory.h"
#include "engine/heap/live_block.h"

namespace holopool::python {
namespace {

// Ends one hold when it is destroyed, on any thread. The tensor keeps the block alive; this does
// not.
struct Receipt {
  ~Receipt() {
    holds_ended_late += is_releasing_thread;
    if (!heap)
      CountedMemory::of(counted).end_hold(address, number);
    else if (LiveBlock block(*heap, address); block)
      block.end_hold(number);
  }
  bool is_plain_system_memory() const {
    return heap ? !heap->uses_cuda() : counted == Counted::numpy;
  }

  const std::shared_ptr<Heap> heap;  // null for memory that we only count
  const uintptr_t address;
  const uint64_t number;
  const Counted counted{};
};
struct SharedReceipt {
  std::shared_ptr<Receipt> receipt;
  bool counts;  // false if the block came from a share, and stays under the share's name
  uint32_t label = running_operator;
};

nb::object hold_on_counted(Counted whose, uintptr_t address) {
  const uint64_t number = Hold::new_number();
  const uintptr_t start = CountedMemory::of(whose).add_hold(address, number);
  if (!start) return {};
  const std::shared_ptr<Receipt> receipt(new Receipt{nullptr, start, number, whose});
  return nb::cast(SharedReceipt{receipt, true});
}

nb::object add_hold(uintptr_t address, bool from_a_share) {
  if (!running_operator) return nb::none();
  // NumPy comes first, since its large arrays lie in a heap whose own figures nobody reads.
  if (nb::object hold = hold_on_counted(Counted::numpy, address)) return hold;
  for (const auto& heap : Heap::all()) {
    uint64_t number = 0;
    bool counts = true;
    if (LiveBlock block(*heap, address); block) {
      number = block.add_hold(running_operator, from_a_share);
      counts = from_a_share || !block.came_from_a_share();
    }
    if (number)
      return nb::cast(
          SharedReceipt{std::shared_ptr<Receipt>(new Receipt{heap, address, number}), counts});
  }
  for (Counted whose : {Counted::cupy, Counted::cupy_pinned, Counted::cuda})
    if (nb::object hold = hold_on_counted(whose, address)) return hold;
  return nb::none();
}

// A DLPack consumer keeps only what is in the capsule, so the capsule's deleter keeps `kept`.
template <typename Managed>
void tie(nb::handle capsule, const char* name, const std::shared_ptr<void>& kept) {
  if (!PyCapsule_IsValid(capsule.ptr(), name)) return;
  struct Tied {
    void* context;
    void (*deleter)(Managed*);
    std::shared_ptr<void> kept;
  };
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  managed->manager_ctx = new Tied{managed->manager_ctx, managed->deleter, kept};
  managed->deleter = [](Managed* self) {
    const std::unique_ptr<Tied> tied(static_cast<Tied*>(self->manager_ctx));
    self->manager_ctx = tied->context;
    self->deleter = tied->deleter;
    if (self->deleter) self->deleter(self);
  };
}

// Makes a versioned export own an unversioned one of the same tensor, and so its memory.
void keep_export_alive(nb::handle versioned, nb::handle unversioned) {
  auto* const owner =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(unversioned.ptr(), "dltensor"));
  if (!owner || PyCapsule_SetName(unversioned.ptr(), "used_dltensor")) throw nb::python_error();
  tie<DLManagedTensorVersioned>(versioned, "dltensor_versioned",
                                std::shared_ptr<DLManagedTensor>(owner, owner->deleter));
}

// Never released.
struct {
  nb::handle stock_receive, tensor_type, note_message, hold_name, data_name;
  bool notes_every_message = false;
} receipts;

bool is_a_dict_of_tensors(nb::handle message) {
  if (!PyDict_CheckExact(message.ptr())) return false;
  for (const auto [name, value] : nb::borrow<nb::dict>(message))
    if (!PyObject_TypeCheck(value.ptr(),
                            reinterpret_cast<PyTypeObject*>(receipts.tensor_type.ptr())))
      return false;
  return true;
}

// Stands in for InputContext.receive. The usual message, a dict of tensors, is counted here,
// because in a tick the CPU's caches are cold and a Python call costs 3 µs. `note_message` gets any
// other message, and all of them while the sanitizer is on.
PyObject* receive(PyObject*, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
  try {
    nb::object message = vectorcall(receipts.stock_receive, arguments, count, keywords);
    if (receipts.notes_every_message || !is_a_dict_of_tensors(message)) {
      call_python(receipts.note_message, message);
      return message.release().ptr();
    }
    for (const auto [name, tensor] : nb::borrow<nb::dict>(message)) {
      const nb::object hold = add_hold(plain_count(nb::getattr(tensor, receipts.data_name)), false);
      if (!hold.is_none()) nb::setattr(tensor, receipts.hold_name, hold);
    }
    return message.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

nb::object noting_receive(nb::object stock, nb::object tensor_type, nb::object note_message,
                          nb::object hold_name) {
  static PyMethodDef method{"receive",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(receive)),
                            METH_FASTCALL | METH_KEYWORDS, nullptr};
  method.ml_doc = nb::borrow<nb::str>(nb::str(stock.attr("__doc__")).release()).c_str();
  receipts = {stock.release(), tensor_type.release(), note_message.release(), hold_name.release(),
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

// For one class whose objects take no weak reference. `table` has their ids for keys.
void remove_on_deallocation(nb::type_object type, nb::dict table) {
  static nb::handle by_id;  // never released
  static destructor stock_deallocate;
  by_id = table.release();
  const destructor deallocate = [](PyObject* self) {
    {
      const nb::error_scope earlier_error;
      const nb::object id = nb::steal(PyLong_FromVoidPtr(self));
      if (id && PyDict_Contains(by_id.ptr(), id.ptr()) == 1) PyDict_DelItem(by_id.ptr(), id.ptr());
    }
    stock_deallocate(self);
  };
  stock_deallocate =
      std::exchange(reinterpret_cast<PyTypeObject*>(type.ptr())->tp_dealloc, deallocate);
}

}  // namespace

std::weak_ptr<void> lifetime_of_hold(nb::handle hold) {
  return hold.is_none() ? nullptr : nb::cast<SharedReceipt&>(hold).receipt;
}

void bind_holds(nb::module_& module) {
  module.def("noting_receive", noting_receive);
  module.def("note_every_message", [](bool wanted) { receipts.notes_every_message = wanted; });
  module.def("as_host_arrays", as_host_arrays, nb::arg().none());
  nb::class_<SharedReceipt>(module, "Hold")
      .def_ro("label", &SharedReceipt::label)
      .def_ro("counts", &SharedReceipt::counts)
      .def("last_as_long_as", [](const SharedReceipt& self, nb::handle capsule) {
        tie<DLManagedTensor>(capsule, "dltensor", self.receipt);
        tie<DLManagedTensorVersioned>(capsule, "dltensor_versioned", self.receipt);
      });
  module.def("add_hold", add_hold);
  module.def("keep_export_alive", keep_export_alive);
  module.def("remove_on_deallocation", remove_on_deallocation);
}

}  // namespace holopool::python
