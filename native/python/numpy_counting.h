// Counts the NumPy arrays that are made in ticks, whichever allocator serves them.
#pragma once

#include "interpreter.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

namespace holopool::python {

// NumPy asks for a few bytes for every scalar, and has a cache for those. They are left alone.
constexpr size_t kSmallestArray = 1024;

// Puts the count in front of NumPy's default allocator, the first time that it is called. Returns
// the allocator behind the count, which the caller may replace in turn.
PyDataMemAllocator& count_arrays(PyDataMemAllocator& default_allocator);
// Says that arrays of at least `smallest` bytes may come from this heap, behind the count.
void count_arrays_from(std::shared_ptr<Heap> heap, size_t smallest);

}  // namespace holopool::python
