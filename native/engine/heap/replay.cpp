#include "replay.h"

#include <algorithm>

#include "live_block.h"

namespace holopool {

bool Replay::feed(const trace::Record* records, size_t count, bool stops_at_failure) {
  using trace::Event;
  for (const trace::Record* record = records; record != records + count; ++record) {
    const auto found = heaps.find(record->heap);
    if (record->event == Event::note || found == heaps.end()) continue;
    auto& [heap, has_partitions, addresses, failures, first_failure_time, first_failure] =
        found->second;
    const auto known = addresses.find(record->serial);

    if (record->event == Event::free && known != addresses.end()) {
      heap->free(known->second, {}, Lease::pointer);
      addresses.erase(known);
    } else if (record->event == Event::take && known != addresses.end()) {
      LiveBlock(*heap, known->second).count_under(record->holder);
    } else if (record->event == Event::allocate || record->event == Event::failure) {
      Request request;
      request.kind = Kind(record->kind % kKinds);
      request.size = std::clamp<size_t>(record->size, 1, kUnlimited);
      request.partition = has_partitions ? record->detail + uint64_t{1} : kCommon;
      request.share = record->holder;
      request.wait_policy = WaitPolicy::pending_only;
      try {
        const uintptr_t address = heap->allocate(request).address;
        // A request that failed in the run has no lifetime to replay.
        if (record->event == Event::failure)
          heap->free(address, {}, Lease::pointer);
        else
          addresses[record->serial] = address;
      } catch (const Exhausted& error) {
        if (!failures++) {
          first_failure = error;
          first_failure_time = record->time;
        }
        if (stops_at_failure) return false;
      }
    }
  }
  return true;
}

Replay::~Replay() {
  for (auto& [number, replayed] : heaps) replayed.heap->reset();
}

}  // namespace holopool
