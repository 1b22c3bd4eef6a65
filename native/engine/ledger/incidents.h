// Notes who first did each thing that `run --fail-on` can check: a request that failed or waited,
// and memory that was taken from CUDA or the OS after the warm-up. Repeats are only counted.
//
// There is one list for the process, whoever allocated the memory. Any thread may call these
// functions, even under a heap's lock, except where noted.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/memory_kind.h"

namespace holopool {

class Operator;

struct Incident {
  enum class Type { failure, wait, late_allocation };
  Type type;
  uint32_t label;  // of the operator that was running, or 0
  // As in the sanitizer's `Origin`. Outside a tick, it is the frame that the pipeline had reached.
  int64_t frame;
  size_t size;
  Kind memory;
  std::string line{};  // empty if it is not known
  uint64_t count = 1;
};

namespace incidents {

inline std::atomic<uint64_t> warm_up_frames{10};
// Set while this thread has noted a new incident, and has yet to say its line.
inline thread_local bool owes_a_line = false;

void tick_begins(const Operator& op);
bool is_warm();  // whether the running operator, or else the pipeline, is past the warm-up
void note(Incident::Type type, size_t size, Kind memory) noexcept;
inline void took_memory(size_t size, Kind memory) noexcept {
  if (size && is_warm()) note(Incident::Type::late_allocation, size, memory);
}

// Reading the app's line needs the GIL and no lock, so it is put off until the request is over.
void add_line() noexcept;
struct AddsLine {
  ~AddsLine() {
    if (owes_a_line) add_line();
  }
};

// For a request to another library. Call it with no lock.
inline void request_failed(size_t size, Kind memory) noexcept {
  const AddsLine adds_line;
  note(Incident::Type::failure, size, memory);
}

std::vector<Incident> all();

}  // namespace incidents
}  // namespace holopool
