// Tells the operator that is ticking of each stream that Holoscan gives it.
#pragma once

#include "tables.h"

namespace holopool::gxf {

// Changes the tables of CudaObjectHandler and CudaStreamPool. Call it once.
void watch_streams(const Library& core, const Library& cuda);

// Set while an operator of ours asks for its inputs' streams, only in order to wait for them.
inline thread_local bool ignores_streams = false;

}  // namespace holopool::gxf
