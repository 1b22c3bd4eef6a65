// How much memory the process has on each device and on the host, and in which parts.
//
// Pools and libraries peak at different times, so the sum of their peaks would overstate what an
// app needs. Instead, everything that takes memory from CUDA or the OS reports here, and we keep
// the parts as they were when their total was highest. Any thread may call these functions, even
// under another lock. A forked child starts from nothing.
#pragma once

#include <cstdint>
#include <map>

#include "engine/memory_kind.h"

namespace holopool::footprint {

constexpr int kHost = -1;  // a place is a device's number, or this

enum class Part { pools, libraries, direct };

struct Parts {
  size_t total() const { return pools + libraries + direct + rest; }
  size_t pools = 0, libraries = 0, direct = 0;
  size_t rest = 0;  // what the device has in use beside those. Only a measurement updates it
};

// Reports that so many bytes were taken, or if negative that they were given back.
void add(Part part, Kind kind, int device, int64_t bytes);

// Call it before reporting memory that the device had in use already, and so was measured as the
// rest. A negative number is for memory that is no longer reported, and that the device keeps.
void take_from_the_rest(int device, int64_t bytes);

// While one of these exists, a call may have changed a device's free memory and not yet have been
// reported. A measurement that overlaps one is not used.
struct DeviceCall {
  DeviceCall();
  DeviceCall(const DeviceCall&) = delete;
  ~DeviceCall();
};
// Says that a call may have changed the device's free memory by this much more or less than it
// reported, as one on a CUDA memory pool does.
void add_uncertainty(int device, size_t bytes);

// What has been reported for one device so far.
struct Reported {
  size_t bytes = 0;        // without managed memory, which may or may not be on the device
  size_t managed = 0;      // live now
  size_t uncertainty = 0;  // this and `changes` only ever rise
  uint64_t changes = 0;
};
Reported reported_for(int place);

// Compare two of these, from before and after a measurement, with `is_quiet_between`.
struct DeviceCalls {
  uint64_t begun, ended;
};
DeviceCalls device_calls();
inline bool is_quiet_between(DeviceCalls before, DeviceCalls after) {
  return before.ended == after.begun;
}

// What a measurement of a device found: all that is in use there, the part of that which is in
// caches that do not report, and the part that operators are estimated to have taken directly.
struct Measured {
  size_t used = 0, unreported_caches = 0, estimated = 0;
};
void set_measured(int device, const Measured& measured);

std::map<int, Parts> peaks();  // by place

}  // namespace holopool::footprint
