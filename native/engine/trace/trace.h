// The process's one trace file. docs/traces.md describes the format.
#pragma once

#include <cstdint>
#include <string>

namespace holopool::trace {

enum class Event : uint8_t {
  note = 1,
  allocate,
  free,
  give,  // a block leaves one holder...
  take,  // ...and reaches the next
  reserved,
  wait,
  failure,
  end,
};

struct Record {
  uint64_t time;  // nanoseconds; absolute when passed in, since the start in the file
  uint64_t size;
  uint32_t serial;  // ties a free to its allocation
  uint32_t detail;  // a lifetime, a wait, or what was out of a request's reach
  uint32_t holder;
  uint16_t heap;
  uint8_t kind;
  Event event;
};
static_assert(sizeof(Record) == 32);

// Appends to a file, which has its header, until `limit` records are written. With `keeps_latest`
// it goes on, and the oldest make way. Its path must be absolute.
void start(const std::string& path, uint64_t limit, bool keeps_latest);
void add(const Record& record);
// A later one on the same subject takes its place.
void note(const std::string& subject, const std::string& line);
// Returns errno of the write that ended the trace early, or 0.
int finish();

}  // namespace holopool::trace
