// The engine's pipeline as Python holds it, for one run.
#pragma once

#include <map>

#include "engine/pipeline/pipeline.h"
#include "interpreter.h"

namespace holopool::python {

// Call it just before a stream that was reported as made is destroyed.
void note_stream_ends(void* handle);

// Lets Python tie a stream to the operator whose constructor made it, once that operator runs.
struct MadeStream {
  void tie_to(Operator& op) const {
    if (!stream->has_ended()) op.ties->add(stream, true);  // step: made in a constructor
  }
  std::shared_ptr<TiedStream> stream;
};

struct PipelineHandle {
  // From a sequence of holopool._supervisor.graph.OperatorNode.
  explicit PipelineHandle(nb::sequence nodes);
  ~PipelineHandle();
  void end() { IdleTimer::runs_under_way -= !std::exchange(has_ended, true); }

  std::shared_ptr<Pipeline> pipeline;
  bool has_ended = false;
  // Streams that Python gave to operators, by handle, and the objects that keep them alive.
  std::map<void*, std::shared_ptr<OperatorStream>> streams;
  nb::list keepalives;
};

}  // namespace holopool::python
