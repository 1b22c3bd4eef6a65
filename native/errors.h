// The engine's errors, and two macros that all native code shares. The engine cannot raise Python
// exceptions, so it throws an Error, and the bindings turn its fault into an exception type.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace holopool {

// Each fault becomes one Python exception type. Running out of memory is `Exhausted`.
enum class Fault { invalid_buffer, closed, cuda, capture, interrupted, config };

struct Error : std::runtime_error {
  [[gnu::cold, gnu::noinline]] Error(Fault fault, const std::string& message)
      : std::runtime_error(message), fault(fault) {}
  [[gnu::cold, gnu::noinline]] Error(Fault fault, const char* message)
      : std::runtime_error(message), fault(fault) {}
  Fault fault;
};

// Inlines everything that a function calls, except functions marked noinline. It is off in
// instrumented builds, which would take many minutes to compile with it.
#if defined(HOLOPOOL_DEBUG) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HOT_PATH
#else
#define HOT_PATH [[gnu::flatten]]
#endif

// An INVARIANT is checked only in debug builds, which include the stress test's.
#ifdef HOLOPOOL_DEBUG
[[noreturn]] inline void invariant_broken(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: broken: %s\n", file, line, condition);
  abort();
}
#define INVARIANT(holds) \
  ((holds) ? void() : ::holopool::invariant_broken(__FILE__, __LINE__, #holds))
#else
#define INVARIANT(holds) void()
#endif

}  // namespace holopool
