#include "footprint.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/lock.h"

namespace holopool::footprint {
namespace {

// The driver takes device memory in pages of this size, and packs small allocations into them.
constexpr size_t kDevicePage = 2 << 20;

// A place's memory at one time: what has been reported, and what the last measurement found.
struct Moment {
  Parts parts() const {
    return {reported.pools, reported.libraries + measured.unreported_caches,
            reported.direct + measured.estimated, rest};
  }
  size_t unreported() const { return measured.unreported_caches + measured.estimated + rest; }

  Parts reported;
  Measured measured;
  size_t rest = 0;
};

// Of two with the same total, the one in which more has a name counts as the higher.
Parts higher_of(const Parts& one, const Parts& other) {
  const bool is_the_other =
      other.total() > one.total() || (other.total() == one.total() && other.rest < one.rest);
  return is_the_other ? other : one;
}

struct Place {
  Moment now;
  // The highest moment since the last measurement. Memory that was measured then may have been
  // freed before this moment, so the next measurement can still lower it.
  Moment highest_since;
  Parts peak;  // up to the last measurement
  size_t managed = 0, uncertainty = 0;
  uint64_t changes = 0;
};

// Leaked, since memory may be freed while static objects are destroyed.
struct Places {
  Lock lock;
  std::map<int, Place> by_number;
  std::atomic<uint64_t> calls_begun{0}, calls_ended{0};
};
Places* places = [] {
  pthread_atfork(nullptr, nullptr, [] { places = new Places; });
  return new Places;
}();

// A forked child may give back memory that only its parent reported.
void apply(size_t& amount, int64_t change) {
  amount = std::max<int64_t>(0, int64_t(amount) + change);
}

}  // namespace

void add(Part part, Kind kind, int device, int64_t bytes) {
  const bool is_on_a_device = kind == Kind::device || kind == Kind::managed;
  const std::lock_guard guard(places->lock);
  Place& place = places->by_number[is_on_a_device ? device : kHost];
  Parts& parts = place.now.reported;
  apply(part == Part::pools       ? parts.pools
        : part == Part::libraries ? parts.libraries
                                  : parts.direct,
        bytes);
  if (kind == Kind::managed) apply(place.managed, bytes);
  const size_t size = std::abs(bytes);
  place.uncertainty += std::min(size, round_up(size, kDevicePage) - size);
  ++place.changes;
  if (place.now.parts().total() > place.highest_since.parts().total())
    place.highest_since = place.now;
}

void take_from_the_rest(int device, int64_t bytes) {
  const std::lock_guard guard(places->lock);
  apply(places->by_number[device].now.rest, -bytes);
}

DeviceCall::DeviceCall() { ++places->calls_begun; }
DeviceCall::~DeviceCall() { ++places->calls_ended; }

DeviceCalls device_calls() {
  const uint64_t ended = places->calls_ended;
  return {places->calls_begun, ended};
}

void add_uncertainty(int device, size_t bytes) {
  const std::lock_guard guard(places->lock);
  places->by_number[device].uncertainty += bytes;
}

Reported reported_for(int number) {
  const std::lock_guard guard(places->lock);
  const Place& place = places->by_number[number];
  const size_t bytes = place.now.reported.total();
  return {bytes - std::min(bytes, place.managed), place.managed, place.uncertainty, place.changes};
}

void set_measured(int device, const Measured& measured) {
  const std::lock_guard guard(places->lock);
  Place& place = places->by_number[device];
  Moment& now = place.now;
  now = {now.reported, measured};
  now.rest = measured.used - std::min(measured.used, now.parts().total());
  Moment highest = std::exchange(place.highest_since, {});
  if (now.unreported() < highest.unreported()) highest = {highest.reported, measured, now.rest};
  place.peak = higher_of(place.peak, higher_of(highest.parts(), now.parts()));
}

std::map<int, Parts> peaks() {
  const std::lock_guard guard(places->lock);
  std::map<int, Parts> all;
  for (const auto& [number, place] : places->by_number)
    if (const Parts peak = higher_of(place.peak, place.highest_since.parts()); peak.total())
      all[number] = peak;
  return all;
}

}  // namespace holopool::footprint
