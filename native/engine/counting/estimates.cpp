#include "estimates.h"

#include <pthread.h>

#include "counted_memory.h"
#include "engine/erase_where.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::estimates {
namespace {

constexpr uint64_t kMeasuredTicks = 8;  // inference libraries allocate lazily, in the first few
constexpr int64_t kDriverPage = 2 << 20;
constexpr uint32_t kNoName = 0;

struct Reading {
  footprint::Measured measured;
  footprint::Reported reported;
  int64_t unexplained() const {
    return int64_t(measured.used) - int64_t(reported.bytes + measured.unreported_caches);
  }
};

struct Device {
  std::optional<Reading> last;  // at the latest start or end of a tick, if that one was sound
  std::map<uint32_t, size_t> by_operator;
  size_t total = 0;
};

// Leaked, since a tick may end while static objects are destroyed.
struct State {
  // Other ticks take no lock and no measurement. They only say that they were there.
  std::atomic<int> other_ticks_under_way{0};
  std::atomic<bool> another_tick_has_ended{false};
  std::mutex mutex;  // guards the rest. It is taken before the GIL, and never with it
  std::vector<const Operator*> measured_operators;
  std::map<int, Device> devices;
};
State* state = [] {
  pthread_atfork(nullptr, nullptr, [] { state = new State; });
  return new State;
}();

bool is_measured(const Operator& op) { return !op.computing() || op.ticks() <= kMeasuredTicks; }

std::optional<Reading> read(int device) {
  const footprint::DeviceCalls before = footprint::device_calls();
  Reading reading;
  reading.measured.unreported_caches = unreported_caches(device);
  const cuda::MemoryInfo memory = cuda::memory_info(device);
  reading.measured.used = memory.total - memory.available;
  reading.reported = footprint::reported_for(device);
  // An integrated GPU's free memory is the whole system's.
  if (cuda::is_integrated(device)) {
    const footprint::Reported host = footprint::reported_for(footprint::kHost);
    reading.reported.uncertainty += host.bytes;
  }
  if (!footprint::is_quiet_between(before, footprint::device_calls())) return {};
  return reading;
}

// Returns how much of the change was applied, since no estimate goes below zero.
int64_t change_estimate(int number, Device& device, uint32_t label, int64_t change) {
  size_t& estimate = device.by_operator[label];
  change = std::max(change, -int64_t(estimate));
  if (!change) return 0;
  estimate += change;
  device.total += change;
  // The ledger needs an address, and these lie far apart.
  const uintptr_t address = uintptr_t(label) << 8 | uintptr_t(number) | uintptr_t{1} << 63;
  CountedMemory& counted = CountedMemory::of(Counted::cuda_estimate);
  counted.freed(address);
  if (estimate)
    counted.allocated({address, estimate, estimate, Kind::device, number, false, 0, label});
  return change;
}

// The driver rounds what it is asked for, so after a reported call a small remainder means nothing.
int64_t unexplained_change(const Reading& before, const Reading& after) {
  const int64_t change = after.unexplained() - before.unexplained();
  const bool saw_a_call = after.reported.changes != before.reported.changes ||
                          after.measured.unreported_caches != before.measured.unreported_caches;
  const int64_t noise =
      std::abs(int64_t(after.reported.uncertainty - before.reported.uncertainty)) +
      after.reported.managed + saw_a_call * kDriverPage;
  return std::abs(change) > noise ? change : 0;
}

void publish(int number, const Device& device, Reading reading) {
  reading.measured.estimated =
      std::min<size_t>(device.total, std::max<int64_t>(0, reading.unexplained()));
  footprint::set_measured(number, reading.measured);
}

template <typename Call>
void for_each_device_in_use(Call call) noexcept {
  try {
    for (int number : cuda::devices_with_a_context()) call(number, state->devices[number]);
  } catch (const std::exception&) {  // the app has broken its context, or has forked
    for (auto& [number, device] : state->devices) device.last.reset();
  }
}

// Ends the stretch of time since the last start or end of a measured tick, and counts what was
// taken in it.
void end_stretch() {
  const auto& measured = state->measured_operators;
  const bool another_has_ended = state->another_tick_has_ended.exchange(false);
  for_each_device_in_use([&](int number, Device& device) {
    const std::optional<Reading> before = std::exchange(device.last, read(number));
    if (!device.last) return;
    if (before && !measured.empty()) {
      const bool was_alone = measured.size() == 1 && !state->other_ticks_under_way &&
                             !another_has_ended && !state->another_tick_has_ended;
      const uint32_t label = was_alone ? measured.front()->traits.label : kNoName;
      const int64_t change = unexplained_change(*before, *device.last);
      const int64_t left_over = change - change_estimate(number, device, label, change);
      change_estimate(number, device, kNoName, left_over);
    }
    publish(number, device, *device.last);
  });
}

void note_boundary(const Operator& op, int step) noexcept {
  if (!is_measured(op)) {
    if (step < 0) state->another_tick_has_ended = true;
    state->other_ticks_under_way += step;
    return;
  }
  Unblocked unblocked;
  unblocked.engage();
  const std::lock_guard guard(state->mutex);
  end_stretch();
  if (step > 0) return state->measured_operators.push_back(&op);
  erase_where(state->measured_operators, [&](const Operator* each) { return each == &op; });
}

}  // namespace

void tick_begins(const Operator& op) noexcept { note_boundary(op, 1); }
void tick_ends(const Operator& op) noexcept { note_boundary(op, -1); }

// It never waits for the mutex, since a signal's handler may ask for the final results.
void measure_devices() noexcept {
  Unblocked unblocked;
  unblocked.engage();
  const std::unique_lock lock(state->mutex, std::try_to_lock);
  if (!lock) return;
  for_each_device_in_use([](int number, const Device& device) {
    if (const std::optional<Reading> reading = read(number)) publish(number, device, *reading);
  });
}

void forget() noexcept {
  {
    Unblocked unblocked;
    unblocked.engage();
    const std::lock_guard guard(state->mutex);
    for (auto& [number, device] : state->devices)
      for (const auto& [label, estimate] : device.by_operator)
        change_estimate(number, device, label, -int64_t(estimate));
  }
  measure_devices();
}

}  // namespace holopool::estimates
