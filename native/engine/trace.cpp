#include "trace.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>

#include "gil.h"

namespace holopool::trace {
namespace {

constexpr std::chrono::milliseconds kFlushEvery{100};  // what a crash may lose
constexpr size_t kNoteBytes = 31;

Lock lock;
std::array<Record, 2048> buffer;
size_t buffered = 0;
int file = -1, write_error = 0;
uint64_t room = 0, dropped = 0, started = 0;

void flush() {
  const char* bytes = reinterpret_cast<const char*>(buffer.data());
  for (size_t left = buffered * sizeof(Record); left && !write_error;) {
    const ssize_t written = write(file, bytes, left);
    if (written < 0 && errno != EINTR) write_error = errno;
    if (written > 0) bytes += written, left -= written;
  }
  buffered = 0;
}

Record* next_record() {
  if (file < 0) return nullptr;
  if (!room) return ++dropped, nullptr;
  --room;
  if (buffered == buffer.size()) flush();
  return &buffer[buffered++];
}

// On a thread, since an app that stalls before it crashes adds no event to flush at.
void keep_flushing() {
  for (;;) {
    std::this_thread::sleep_for(kFlushEvery);
    std::lock_guard guard(lock);
    if (file < 0) return;
    flush();
  }
}

}  // namespace

void start(int descriptor, uint64_t limit) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    file = -1;
    lock.unlock();
  });
  std::lock_guard guard(lock);
  file = descriptor;
  room = limit;
  started = read_clock();
  buffered = dropped = write_error = 0;
  std::thread(keep_flushing).detach();
}

void add(const Record& record) {
  std::lock_guard guard(lock);
  Record* slot = next_record();
  if (!slot) return;
  *slot = record;
  slot->time = record.time > started ? record.time - started : 0;
  // An operator whose allocation fails may exit the process at once.
  if (record.event == Event::failure) flush();
}

void note(const std::string& line) {
  std::lock_guard guard(lock);
  for (size_t at = 0; at < line.size(); at += kNoteBytes) {
    Record* slot = next_record();
    if (!slot) return;
    *slot = {};
    std::memcpy(slot, line.data() + at, std::min(kNoteBytes, line.size() - at));
    slot->event = Event::note;
  }
  flush();
}

int finish() {
  std::lock_guard guard(lock);
  if (file < 0) return 0;
  room = 1;
  *next_record() = {read_clock() - started, dropped, 0, 0, 0, 0, 0, Event::end};
  flush();
  file = -1;
  return write_error;
}

}  // namespace holopool::trace
