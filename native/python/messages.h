// Looks into the messages that Python operators send one another.
//
// A message can be any object. Dicts, lists, tuples, dataclasses and namespaces are containers, and
// we look into those. Any other object may refer to what is not being sent, such as its sender's
// scratch memory, so it stays closed. Looking takes bounded time, and runs none of the app's code:
// it goes by each object's real type, and reads only what the built-in base class stores.
#pragma once

#include <vector>

#include "calling.h"

namespace holopool::python {

struct MessageLimits {
  size_t in_a_container, in_all;  // how many values are looked at
};
// For counting, which every `receive` pays for.
constexpr MessageLimits kCountingLimits{64, 1024};

// The values that are neither containers nor plain scalars, up to four containers deep.
std::vector<nb::object> values_in(nb::handle message, MessageLimits limits);

nb::handle cupy_array_type();  // null until the app has imported CuPy

// Where a NumPy array, a CuPy array or a Buffer begins. For anything else, 0.
uintptr_t array_address(nb::handle value);

}  // namespace holopool::python
