#include "holds.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/optional.h>

#include <unordered_map>

#include "engine/heap/live_block.h"
#include "holoscan/tensor_releases.h"
#include "messages.h"

namespace holopool::python {
namespace {

std::optional<SharedReceipt> hold_on_counted(Counted whose, uintptr_t address) {
  const uint64_t number = Hold::new_number();
  const uintptr_t start = CountedMemory::of(whose).add_hold(address, number);
  if (!start) return {};
  return SharedReceipt{std::shared_ptr<Receipt>(new Receipt{nullptr, start, number, whose}), true};
}

// An array has no room for an attribute, so its holds are kept here for as long as it lives. The
// GIL guards this, and it is never released.
struct ReceivedArrays {
  std::unordered_map<PyObject*, std::vector<SharedReceipt>> holds;
  std::unordered_map<PyObject*, PyObject*> by_weak_reference;  // which this owns
  nb::handle forget;
}& received_arrays = *new ReceivedArrays;

PyObject* forget_array(PyObject*, PyObject* weak_reference) {
  if (const auto array = received_arrays.by_weak_reference.extract(weak_reference)) {
    const auto ending = received_arrays.holds.extract(array.mapped());
    Py_DECREF(weak_reference);
  }
  Py_RETURN_NONE;
}

nb::set arrays_counted_under(uint32_t label) {
  nb::set ids;
  for (const auto& [array, holds] : received_arrays.holds)
    for (const SharedReceipt& each : holds)
      if (each.label == label) ids.add(reinterpret_cast<uintptr_t>(array));
  return ids;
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
    const gxf::PromptReleases prompt;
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

Receipt::~Receipt() {
  if (!heap)
    CountedMemory::of(counted).end_hold(address, number);
  else if (LiveBlock block(*heap, address); block)
    block.end_hold(number);
}

std::optional<SharedReceipt> add_hold(uintptr_t address, bool from_a_share) {
  if (!running_operator) return {};
  // NumPy comes first, since its large arrays lie in a heap whose own figures nobody reads.
  if (auto hold = hold_on_counted(Counted::numpy, address)) return hold;
  uint64_t number = 0;
  bool counts = true;
  std::shared_ptr<Heap> heap = with_block(address, [&](LiveBlock& block) {
    number = block.add_hold(running_operator, from_a_share);
    counts = from_a_share || !block.came_from_a_share();
  });
  if (number)
    return SharedReceipt{std::shared_ptr<Receipt>(new Receipt{std::move(heap), address, number}),
                         counts};
  for (Counted whose : {Counted::cupy, Counted::cupy_pinned, Counted::cuda})
    if (auto hold = hold_on_counted(whose, address)) return hold;
  return {};
}

void note_received_array(nb::handle value) {
  const uintptr_t address = array_address(value);
  std::optional<SharedReceipt> hold = address ? add_hold(address, false) : std::nullopt;
  if (!hold) return;
  if (!received_arrays.holds.count(value.ptr())) {
    PyObject* const reference = PyWeakref_NewRef(value.ptr(), received_arrays.forget.ptr());
    if (!reference) throw nb::python_error();
    received_arrays.by_weak_reference[reference] = value.ptr();
  }
  // An earlier hold ends only as this returns, since its end may release the GIL.
  std::vector<SharedReceipt>& holds = received_arrays.holds[value.ptr()];
  for (SharedReceipt& earlier : holds)
    if (earlier.label == hold->label) return std::swap(earlier, *hold);
  holds.push_back(std::move(*hold));
}

bool is_a_holds_callback(PyObject* callback) { return callback == received_arrays.forget.ptr(); }

std::weak_ptr<void> lifetime_of_hold(nb::handle hold) {
  return hold.is_none() ? nullptr : nb::cast<SharedReceipt&>(hold).receipt;
}

void bind_holds(nb::module_& module) {
  static PyMethodDef forget{"forget_array", forget_array, METH_O, nullptr};
  received_arrays.forget = PyCFunction_New(&forget, nullptr);
  module.def("note_received_array", note_received_array);
  module.def("arrays_counted_under", arrays_counted_under);
  nb::class_<SharedReceipt>(module, "Hold")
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
