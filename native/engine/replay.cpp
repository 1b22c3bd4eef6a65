#include "replay.h"

#include <algorithm>

#include "live_block.h"

namespace holopool {

void Replay::feed(const trace::Record* records, size_t count, uint16_t heap_id) {
  using trace::Event;
  for (const trace::Record* record = records; record != records + count; ++record) {
    if (record->event == Event::note || record->heap != heap_id) continue;
    const auto known = addresses_.find(record->serial);

    if (record->event == Event::free && known != addresses_.end()) {
      heap_->free(known->second, {}, Lease::pointer);
      addresses_.erase(known);
    } else if (record->event == Event::take && known != addresses_.end()) {
      LiveBlock(*heap_, known->second).count_under(record->holder);
    } else if (record->event == Event::allocate || record->event == Event::failure) {
      Request request;
      request.kind = Kind(record->kind % kKinds);
      request.size = std::clamp<size_t>(record->size, 1, kUnlimited);
      request.share = record->holder;
      request.wait_policy = WaitPolicy::pending_only;
      try {
        const uintptr_t address = heap_->allocate(request).address;
        // A request that failed in the run has no lifetime to replay.
        if (record->event == Event::failure)
          heap_->free(address, {}, Lease::pointer);
        else
          addresses_[record->serial] = address;
      } catch (const Exhausted& error) {
        if (!failures++) first_failure = error, first_failure_time = record->time;
      }
    }
  }
}

}  // namespace holopool
