// The streams that C++ code makes through the shared CUDA runtime, and its graph captures.
#pragma once

#include "engine/pipeline/pipeline.h"

namespace holopool::gxf {

// A C++ operator's constructor and `initialize` run outside any tick, so we cannot see who made a
// stream there. This ties the operator to those that were made by a library which defines its
// class, or one of its bases. Call it on the thread that starts the run.
void tie_streams_made_for(const void* cpp_object, Operator& op);

}  // namespace holopool::gxf
