// Ctrl-C and other signals, while the engine waits or has called Python. What a signal does is for
// the app's handlers to say: we only see to it that they run, and that what they raise gets out.
#pragma once

#include "calling.h"
#include "engine/gil.h"

namespace holopool::python {

std::unique_ptr<SignalWatch> watch_signals();

// For an error in a callback that has no caller to raise it to. One that is meant to end the
// program, as KeyboardInterrupt is, is raised when the main thread next runs Python. False for any
// other.
bool raise_later(nb::python_error& error);

}  // namespace holopool::python
