#include "machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace sim {

Machine& machine = *new Machine;  // leaked, since libraries call in while the process exits
thread_local bool in_host_callback = false;

Status Machine::report(Status status, const std::string& what) {
  if (violations.size() >= 100) return status;
  violations.push_back(what);
  fprintf(stderr, "[simulator] %s\n", what.c_str());
  return status;
}

Status Machine::fail_kernel(Status status, const std::string& what) {
  if (!kernel_failure) {
    kernel_failure = status;
    kernel_failure_text = what;
  }
  return report(status, what);
}

Stream& Machine::add_stream(int device, bool blocking) {
  auto vacant = std::find_if(streams.begin(), streams.end(), [&](auto& stream) {
    return !stream->alive && !stream->capture && stream->work.empty() &&
           (!stream->queued || host.covers(stream->end()));
  });
  if (vacant == streams.end()) vacant = streams.insert(vacant, std::make_unique<Stream>());
  Stream& stream = **vacant;
  stream.slot = vacant - streams.begin();
  stream.id = ++last_id;
  stream.device = device;
  stream.blocking = blocking;
  stream.alive = true;
  stream.clock = {};
  return stream;
}

Point Machine::enqueue(Stream& stream, Work work) {
  // The legacy stream and the blocking streams of its device wait for one another.
  for (auto& other : streams) {
    const bool tied = (stream.legacy && other->blocking) || (stream.blocking && other->legacy);
    if (!tied || other->device != stream.device || other.get() == &stream) continue;
    stream.clock.join(other->clock);
    if (!other->work.empty()) work.after.push_back(other->end());
  }
  ++stream.queued;
  stream.clock.join(host);
  stream.clock.advance(stream.end());
  if (work.kernel) {
    *work.kernel = next_step(&stream, work.kernel->name);
    checker.kernel_was_queued(work.kernel);
  }
  stream.work.push_back(std::move(work));
  if (random() % 8 == 0) run_some();
  return stream.end();
}

// The stream's latest work, or with no stream the host's present moment.
Step Machine::next_step(const Stream* stream, const char* name) {
  if (!stream) return {++last_order, 0, {0, 0}, host, name};
  return {++last_order, stream->id, stream->end(), stream->clock, name, stream->legacy};
}

void Machine::run_front(Stream& stream) {
  const Work work = std::move(stream.work.front());
  stream.work.pop_front();
  if (work.run) work.run();
  ++stream.done;
  if (!work.kernel) return;
  checker.kernel_has_run(*work.kernel);
  auto& freed = freed_under_kernels_;
  while (!freed.empty() && !checker.has_kernel_queued_before(freed.front()->freed_at))
    freed.pop_front();
}

// One stream races ahead by a few steps, and the others stay behind.
void Machine::run_some() {
  std::vector<Stream*> busy;  // so that a seed means the same whatever streams came before
  for (auto& each : streams)
    if (!each->work.empty()) busy.push_back(each.get());
  if (busy.empty()) return;
  Stream& stream = *busy[random() % busy.size()];
  run_until({stream.slot, std::min(stream.queued, stream.done + 1 + random() % 4)});
}

// Runs all the work up to `goal` and returns 0, or returns the closed gate at which it stopped.
uint64_t Machine::gate_in_the_way(Point goal) {
  for (std::vector<Point> goals{goal}; !goals.empty();) {
    Stream& stream = *streams[goals.back().slot];
    if (stream.done >= goals.back().tick) {
      goals.pop_back();
      continue;
    }
    Work& next = stream.work.front();
    if (closed_gates.count(next.gate)) return next.gate;
    if (next.after.empty()) {
      run_front(stream);
    } else if (streams[next.after.back().slot]->done >= next.after.back().tick) {
      next.after.pop_back();
    } else {
      goals.push_back(next.after.back());
    }
  }
  return 0;
}

bool Machine::poll(Point point) {
  if (!point.tick) return true;
  if (random() % 2) run_some();
  return random() % 3 == 0 ? run_until(point) : streams[point.slot]->done >= point.tick;
}

void Machine::wait(Point point) {
  if (!point.tick) return;
  run_some();
  while (!run_until(point)) gate_opened.wait(mutex);
}

void Machine::wait_for_device(int device) {
  std::vector<std::pair<Point, Clock>> ends;
  for (auto& stream : streams)
    if (stream->device == device) ends.emplace_back(stream->end(), stream->clock);
  std::shuffle(ends.begin(), ends.end(), random);
  for (const auto& [point, clock] : ends) wait(point), host.join(clock);
}

// So that the checker has seen every kernel, but for those behind a stall. The host learns nothing.
void Machine::run_queued_kernels() {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  for (Point point : checker.queued_kernels()) {
    for (uint64_t gate; callback_gates.count(gate = gate_in_the_way(point));) {
      if (exiting)
        open_gate(gate);  // no callback runs any more
      else if (gate_opened.wait_until(mutex, give_up) == std::cv_status::timeout)
        break;
    }
  }
}

// A GPU gets on with its work when no one asks. This does so only where the app awaits a callback,
// and late. `then` runs without the lock, on a thread of CUDA's, after all that `after` covers.
void Machine::in_the_background(Clock after, std::function<void()> then) {
  std::thread([this, after = std::move(after), then = std::move(then)] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::unique_lock guard(mutex);
    for (size_t slot = 0; slot < after.ticks.size(); ++slot)
      while (!exiting && !run_until({slot, after.ticks[slot]})) gate_opened.wait(mutex);
    if (exiting || !then) return;
    host.join(after);
    guard.unlock();
    in_host_callback = true;
    then();
  }).detach();
}

void Machine::open_gate(uint64_t gate) {
  closed_gates.erase(gate);
  callback_gates.erase(gate);
  gate_opened.notify_all();
}

// Device memory is aligned for textures, and no better.
constexpr size_t kDeviceOffset = 512;

Allocation::~Allocation() {
  const size_t offset = memory == Memory::device ? kDeviceOffset : 0;
  munmap(address - offset, size + offset);
  if (device_address != address) munmap(device_address, size);
  if (backing != address) free(backing);
}

std::shared_ptr<Allocation> Machine::add_allocation(size_t size, Memory memory, int device,
                                                    unsigned flags) {
  const auto map = [](size_t length, int protection) {
    const int options = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return static_cast<char*>(mmap(nullptr, length, protection, options, -1, 0));
  };
  const bool on_device = memory == Memory::device;
  const size_t offset = on_device ? kDeviceOffset : 0;
  char* mapping = map(size + offset, on_device ? PROT_NONE : PROT_READ | PROT_WRITE);
  if (mapping == MAP_FAILED) return nullptr;
  // Device bytes are on the heap: with two mappings each, the kernel's limit would come too soon.
  char* backing = on_device ? static_cast<char*>(malloc(size)) : mapping;
  if (!backing) return munmap(mapping, size + offset), nullptr;
  memset(backing, 0xA5, std::min<size_t>(size, 4096));  // new memory is not cleared

  char* address = mapping + offset;
  char* device_address = flags & kWriteCombined ? map(size, PROT_NONE) : address;
  return allocations[address] = allocations[device_address] =
             std::shared_ptr<Allocation>(new Allocation{address,
                                                        backing,
                                                        device_address,
                                                        size,
                                                        memory,
                                                        device,
                                                        flags,
                                                        nullptr,
                                                        0,
                                                        {},
                                                        ++last_order});
}

void Machine::remove_allocation(const std::shared_ptr<Allocation>& allocation) {
  allocation->freed_at = ++last_order;
  if (checker.has_kernel_queued_before(allocation->freed_at))
    freed_under_kernels_.push_back(allocation);
  allocations.erase(allocation->address);
  allocations.erase(allocation->device_address);
}

std::shared_ptr<Allocation> Machine::allocation_at(const void* pointer) {
  const auto address = static_cast<const char*>(pointer);
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const auto& [start, found] = *std::prev(after);
  return size_t(address - start) < found->size ? found : nullptr;
}

// A kernel runs late, and may use what was allocated at the moment of its launch.
std::shared_ptr<Allocation> Machine::allocation_seen_by(const Step& kernel, const void* address) {
  auto found = allocation_at(address);
  for (auto each = freed_under_kernels_.begin(); !found && each != freed_under_kernels_.end();
       ++each)
    if ((*each)->freed_at > kernel.order && (*each)->has_device_address(address)) found = *each;
  const bool existed = found && found->made_at < kernel.order;
  return existed && found->has_device_address(address) ? found : nullptr;
}

// By the stream's latest work, or by the host.
void Machine::access(Allocation& allocation, const void* address, size_t size, bool write,
                     Stream* stream, const char* call) {
  const size_t begin = allocation.offset_of(address);
  access(allocation, {std::make_shared<Step>(next_step(stream, call)),
                      write ? Use::write : Use::read, ByteSet(begin, begin + size)});
}

void Machine::access(Allocation& allocation, Access access) {
  for (const std::string& race : checker.check(allocation.accesses, std::move(access), host))
    report(kSuccess, race + ", in an allocation of " + std::to_string(allocation.size) + " bytes");
}

bool Machine::reaches(int device, const Allocation& allocation) const {
  if (allocation.memory != Memory::device || allocation.device == device) return true;
  if (allocation.pool) return allocation.pool->peers.count(device);
  return devices[device].peers.count(allocation.device);
}

size_t Pool::place(size_t size) {
  size_t offset = no_gap_below;
  for (auto next = placed.lower_bound(offset); next != placed.end(); ++next) {
    const auto [start, length] = *next;
    if (start - offset >= size) break;
    if (start == no_gap_below) no_gap_below += length;
    offset = start + length;
  }
  placed[offset] = size;
  return offset;
}

void Pool::vacate(size_t offset) {
  placed.erase(offset);
  no_gap_below = std::min(no_gap_below, offset);
}

size_t Pool::pinned_down(const Clock& host) {
  const auto seen = [&](const Freed& each) { return host.covers(each.point); };
  freed.erase(std::remove_if(freed.begin(), freed.end(), seen), freed.end());
  std::set<size_t> chunks;
  const auto cover = [&](size_t offset, size_t size) {
    for (size_t chunk = offset / kChunk; chunk * kChunk < offset + size; ++chunk)
      chunks.insert(chunk);
  };
  // Of those that start in one chunk, the last reaches furthest.
  for (auto next = placed.begin(); next != placed.end();) {
    next = placed.lower_bound((next->first / kChunk + 1) * kChunk);
    cover(std::prev(next)->first, std::prev(next)->second);
  }
  for (const Freed& each : freed) cover(each.offset, each.size);
  return chunks.size() * kChunk;
}

void Machine::trim(Pool& pool, size_t keep) {
  const size_t wanted = std::max(pool.used, std::min(keep, pool.reserved));
  const size_t needed =
      std::max((wanted + Pool::kChunk - 1) / Pool::kChunk * Pool::kChunk, pool.pinned_down(host));
  devices[pool.device].used -= pool.reserved;
  take_from_device(pool.device, pool.reserved = needed);
}

void Machine::take_from_device(int device, size_t size) {
  device_bytes_at_most = std::max(device_bytes_at_most, devices[device].used += size);
}

}  // namespace sim
