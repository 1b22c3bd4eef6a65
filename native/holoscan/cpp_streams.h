// The streams that C++ code makes through the shared CUDA runtime, and its graph captures.
#pragma once

#include "engine/pipeline/pipeline.h"

namespace holopool::gxf {

struct CppOperator {
  void* object;  // its holoscan::Operator
  Operator* in_the_engine;
};

// A C++ operator's constructor and `initialize` run outside any tick, so a stream from there has no
// maker yet. This ties each to the operators that have one of the virtual methods that were on its
// maker's stack. Failing that, it goes to all whose class, or a base, is in the maker's library.
void tie_streams_made_for(const std::vector<CppOperator>& operators, size_t virtual_methods);

}  // namespace holopool::gxf
