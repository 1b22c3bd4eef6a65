// Tells whether a DLPack deleter would run any of the app's code.
//
// Holoscan runs deleters on a thread of its own, so an app's finaliser may take a lock that the
// receiver holds as it drops the frame. Only a *quiet* deleter, which runs no such code, can be
// called in the receiver's place. Whatever we do not recognise is taken not to be quiet.
#pragma once

#include <dlpack/dlpack.h>

#include "python/calling.h"

namespace holopool::gxf {

// Call it once, first. The examples are NumPy's exports of one array.
void learn_quiet_deleters(nanobind::handle tensor_class, nanobind::list examples);

// Call them with the GIL.
bool ends_quietly(const DLManagedTensor& tensor);
bool ends_quietly(const DLManagedTensorVersioned& tensor);

}  // namespace holopool::gxf
