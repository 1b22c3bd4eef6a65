#include "trace.h"

#include <array>
#include <fstream>
#include <thread>

#include "engine/gil.h"
#include "trace_ring.h"

namespace holopool::trace {
namespace {

constexpr std::chrono::milliseconds kFlushEvery{100};  // what a crash may lose

Lock lock;
std::array<Record, 2048> buffer;
size_t buffered = 0;
bool tracing = false;
uint64_t room = 0, dropped = 0, started = 0;

// Leaked, since buffers may be freed while static objects are destroyed.
std::unique_ptr<File>& file = *new std::unique_ptr<File>;
std::unique_ptr<Ring>& ring = *new std::unique_ptr<Ring>;

void write_out(const Record* records, size_t count) {
  if (ring)
    ring->append(file, records, count);
  else
    file->append(records, count);
}

void flush() { write_out(buffer.data(), std::exchange(buffered, 0)); }

// This runs on a thread of its own, since an app that stalls before it crashes adds no further
// event that could trigger a flush.
void keep_flushing() {
  for (;;) {
    std::this_thread::sleep_for(kFlushEvery);
    std::vector<std::unique_ptr<File>> retired;  // closed once the lock is released
    std::lock_guard guard(lock);
    if (!tracing) return;
    flush();
    if (ring) retired.swap(ring->retired);
  }
}

}  // namespace

void start(const std::string& path, uint64_t limit, bool keeps_latest) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    tracing = false;
    static_cast<void>(ring.release());  // another thread may have been changing it
    static_cast<void>(file.release());
    lock.unlock();
  });
  std::lock_guard guard(lock);
  Record header{};
  if (keeps_latest)
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  file = std::make_unique<File>(path);
  ring = keeps_latest ? std::make_unique<Ring>(header, limit) : nullptr;
  tracing = true;
  room = keeps_latest ? UINT64_MAX : limit;
  started = read_clock();
  buffered = dropped = 0;
  std::thread(keep_flushing).detach();
}

void add(const Record& record) {
  std::lock_guard guard(lock);
  if (!tracing) return;
  if (!room) {
    ++dropped;
    return;
  }
  --room;
  if (buffered == buffer.size()) flush();
  Record& slot = buffer[buffered++] = record;
  slot.time = record.time > started ? record.time - started : 0;
  // An operator whose allocation fails may exit the process at once.
  if (record.event == Event::failure) flush();
}

void note(const std::string& subject, const std::string& line) {
  std::lock_guard guard(lock);
  if (!tracing) return;
  const std::vector<Record> records = records_of_note(line);
  const size_t count = std::min<uint64_t>(records.size(), room);
  room -= count;
  dropped += records.size() - count;
  flush();
  write_out(records.data(), count);
  if (ring) ring->note(subject, line);
}

int finish() {
  std::lock_guard guard(lock);
  if (!std::exchange(tracing, false)) return 0;
  flush();
  const Record end{read_clock() - started, dropped, 0, 0, 0, 0, 0, Event::end};
  file->append(&end, 1);
  if (ring) ring->finish();
  const int error = file->error;
  file.reset();
  ring.reset();
  return error;
}

}  // namespace holopool::trace
