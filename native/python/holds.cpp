// Counts a block under an operator for as long as it has the tensor that it received.
#include <dlpack/dlpack.h>

#include "engine/live_block.h"
#include "interpreter.h"

namespace holopool::python {
namespace {

// It does not keep the block alive: the tensor does. Any thread may destroy it.
struct Receipt {
  ~Receipt() {
    holds_ended_late += is_releasing_thread;
    if (LiveBlock block(*heap, address); block) block.end_hold(number);
  }
  const std::shared_ptr<Heap> heap;
  const uintptr_t address;
  const uint64_t number;
};
struct SharedReceipt {
  std::shared_ptr<Receipt> receipt;
  bool counts;  // not if its block is a share's, and stays under that
  uint32_t label = running_operator;
};

nb::object add_hold(uintptr_t address, bool from_a_share) {
  if (!running_operator) return nb::none();
  for (const auto& heap : Heap::all()) {
    uint64_t number = 0;
    bool counts = true;
    if (LiveBlock block(*heap, address); block)
      number = block.add_hold(running_operator, from_a_share), counts = from_a_share || !block.is_a_shares();
    if (number)
      return nb::cast(SharedReceipt{std::shared_ptr<Receipt>(new Receipt{heap, address, number}), counts});
  }
  return nb::none();
}

// A consumer keeps only what is in the capsule, so its deleter is made to have the receipt too.
template <typename Managed>
void tie(nb::handle capsule, const char* name, const std::shared_ptr<Receipt>& receipt) {
  if (!PyCapsule_IsValid(capsule.ptr(), name)) return;
  struct Tied {
    void* context;
    void (*deleter)(Managed*);
    std::shared_ptr<Receipt> receipt;
  };
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  managed->manager_ctx = new Tied{managed->manager_ctx, managed->deleter, receipt};
  managed->deleter = [](Managed* self) {
    const std::unique_ptr<Tied> tied(static_cast<Tied*>(self->manager_ctx));
    self->manager_ctx = tied->context, self->deleter = tied->deleter;
    if (self->deleter) self->deleter(self);
  };
}

}  // namespace

void bind_holds(nb::module_& module) {
  nb::class_<SharedReceipt>(module, "Hold")
      .def_ro("label", &SharedReceipt::label)
      .def_ro("counts", &SharedReceipt::counts)
      .def("last_as_long_as", [](const SharedReceipt& self, nb::handle capsule) {
        tie<DLManagedTensor>(capsule, "dltensor", self.receipt);
        tie<DLManagedTensorVersioned>(capsule, "dltensor_versioned", self.receipt);
      });
  module.def("add_hold", add_hold);
}

}  // namespace holopool::python
