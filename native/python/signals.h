// Ctrl-C and other signals, while the engine waits or has called Python. What a signal does is for
// the app's handlers to say: we only see to it that they run, and that what they raise gets out.
#pragma once

#include "calling.h"
#include "engine/gil.h"

namespace holopool::python {

std::unique_ptr<SignalWatch> watch_signals();

// Raises the error when the main thread next runs Python code.
void raise_later(const nb::python_error& error);
// For an error in a callback that has no caller to raise it to. One that is meant to end the
// program, as KeyboardInterrupt is, is raised later. Any other is printed.
void pass_on(nb::python_error& error, const char* role);

}  // namespace holopool::python
