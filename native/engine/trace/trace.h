// The process's one trace file, to which every ledger adds its events. docs/traces.md describes the
// format.
//
// Tracing must cost a request little, and must survive a crash. So records have a fixed size, are
// gathered in a buffer, and are written by a thread ten times a second. Any thread may call these
// functions.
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
  uint32_t detail;  // a lifetime, a wait, what was out of a request's reach, or a partition
  uint32_t holder;
  uint16_t heap;
  uint8_t kind;
  Event event;
};
static_assert(sizeof(Record) == 32);

// Starts appending to a file that already has its header, until `limit` records are written. With
// `keeps_latest` the trace goes on, and the oldest records make way. The path must be absolute.
void start(const std::string& path, uint64_t limit, bool keeps_latest);
void add(const Record& record);
// Adds a line of text. Where the oldest records make way, the latest note on each subject is kept.
void note(const std::string& subject, const std::string& line);
// Returns errno of the write that ended the trace early, or 0.
int finish();

}  // namespace holopool::trace
