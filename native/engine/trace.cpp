#include "trace.h"

#include <fcntl.h>
#include <sys/stat.h>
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
bool tracing = false;
int file = -1, write_error = 0;
uint64_t room = 0, dropped = 0, started = 0;

std::string& path = *new std::string;
struct stat identity;

// The app may close every descriptor, and open files of its own. So ours has a number that theirs
// are unlikely to get, and is checked before each write.
void open_file() {
  constexpr int kHigh = 900;
  const int low = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (low < 0) return void(write_error = errno);
  file = fcntl(low, F_DUPFD_CLOEXEC, kHigh);
  file < 0 ? void(file = low) : void(close(low));
  fstat(file, &identity);
}

bool is_still_open() {
  struct stat now;
  return !fstat(file, &now) && now.st_dev == identity.st_dev && now.st_ino == identity.st_ino;
}

void flush() {
  if (buffered && !write_error && !is_still_open()) open_file();
  const char* bytes = reinterpret_cast<const char*>(buffer.data());
  for (size_t left = buffered * sizeof(Record); left && !write_error;) {
    const ssize_t written = write(file, bytes, left);
    if (written < 0 && errno != EINTR) write_error = errno;
    if (written > 0) bytes += written, left -= written;
  }
  buffered = 0;
}

Record* next_record() {
  if (!tracing) return nullptr;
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
    if (!tracing) return;
    flush();
  }
}

}  // namespace

void start(const std::string& to, uint64_t limit) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    tracing = false;
    lock.unlock();
  });
  std::lock_guard guard(lock);
  path = to, tracing = true;
  room = limit;
  started = read_clock();
  buffered = dropped = write_error = 0;
  open_file();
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
  if (!tracing) return 0;
  room = 1;
  *next_record() = {read_clock() - started, dropped, 0, 0, 0, 0, 0, Event::end};
  flush();
  if (is_still_open()) close(file);
  tracing = false;
  return write_error;
}

}  // namespace holopool::trace
