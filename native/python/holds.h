// Counts a block under an operator for as long as it has the tensor or array that it received.
#pragma once

#include "engine/counting/counted_memory.h"
#include "interpreter.h"

namespace holopool::python {

// Ends one hold when it is destroyed, on any thread. The tensor keeps the block alive; this does
// not.
struct Receipt {
  ~Receipt();
  bool is_plain_system_memory() const {
    return heap ? !heap->uses_cuda() : counted == Counted::numpy;
  }

  const std::shared_ptr<Heap> heap;  // null for memory that we only count
  const uintptr_t address;
  const uint64_t number;
  const Counted counted{};
};

// Python knows it as `Hold`.
struct SharedReceipt {
  std::shared_ptr<Receipt> receipt;
  bool counts;  // false if the block came from a share, and stays under the share's name
  uint32_t label = running_operator;
};

// Counts the memory around this address under the running operator, if we know that memory.
std::optional<SharedReceipt> add_hold(uintptr_t address, bool from_a_share);

// As `add_hold`, for an array that arrived as a Python object. It does nothing for other values.
// Every receiver gets the same object, so they all count for as long as any of them has it.
void note_received_array(nb::handle value);
bool is_a_holds_callback(PyObject* callback);  // of a weak reference to such an array

// It expires when the operator has let go of the tensor that has this `Hold`, or at once for None.
std::weak_ptr<void> lifetime_of_hold(nb::handle hold);

}  // namespace holopool::python
