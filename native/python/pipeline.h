#pragma once

#include "engine/pipeline/pipeline.h"
#include "interpreter.h"

namespace holopool::python {

// Lets Python tie a stream to the operator whose constructor made it, once that operator runs.
struct MadeStream {
  void tie_to(Operator& op) const {
    if (!stream->has_ended()) op.ties->add(stream, true);  // step: made in a constructor
  }
  std::shared_ptr<TiedStream> stream;
};

// From a holopool.resources._graph.Node.
OperatorTraits read_traits(nb::handle node);

}  // namespace holopool::python
