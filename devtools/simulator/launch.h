// How stand-ins for GPU code queue their work, so that its reads and writes are checked.
#pragma once

#include <cstddef>
#include <functional>

#define SIM_API extern "C" __attribute__((visibility("default")))

namespace sim {

// What one launch does: it reads `from`, and writes `to`. `run` is given where their bytes are.
struct Launch {
  const char* name;
  const void* from;
  size_t from_size;
  void* to;
  size_t to_size;
  std::function<void(const char* from, char* to)> run;
};

}  // namespace sim

SIM_API int simLaunch(void* stream, const sim::Launch& launch);
