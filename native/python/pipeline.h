#pragma once

#include "engine/pipeline.h"
#include "interpreter.h"

namespace holopool::python {

// From a holopool.resources._graph.Node.
OperatorTraits read_traits(nb::handle node);

}  // namespace holopool::python
