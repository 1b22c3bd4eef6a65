#include "releaser.h"

#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/clock.h"
#include "errors.h"

namespace holopool {

void Releaser::add(uintptr_t address, size_t size) {
  std::lock_guard guard(queue_mutex_);
  queue_.push_back({address, size});
  under_way_ += size;
  *all_under_way_ += size;
}

bool Releaser::is_held_up() const { return read_clock() - 5 * kMillisecond > call_began_; }

void Releaser::release_queued(bool retry) {
  if (!bytes() || cuda::lost_to_fork()) return;
  std::lock_guard one_at_a_time(finishing_);
  if (retry) {
    for (const Range& range : std::exchange(failures_, {})) add(range.address, range.size);
    failed_ = 0;
  }
  std::vector<Range> ranges;
  {
    std::lock_guard guard(queue_mutex_);
    thread_due_ = false;
    ranges.swap(queue_);
  }
  std::optional<Error> failure;
  for (const Range& range : ranges) {
    call_began_ = read_clock();
    try {
      source_->release(range.address, range.size);
    } catch (const Error& error) {
      failure = error;
      failures_.push_back(range);
      failed_ += range.size;
    }
    call_began_ = INT64_MAX;
    *all_under_way_ -= range.size;
    under_way_ -= range.size;
  }
  if (failure) throw *failure;
}

void Releaser::finish_in_background() noexcept {
  if (!under_way_ || cuda::lost_to_fork()) return;
  std::lock_guard guard(queue_mutex_);
  if (queue_.empty() || thread_due_.exchange(true)) return;
  try {
    std::thread([self = shared_from_this()] {
      try {
        self->release_queued(false);
      } catch (const Error&) {  // the next trim tries again, and reports it
      }
    }).detach();
  } catch (const std::system_error&) {  // no thread to be had: the next call tries again
    thread_due_ = false;
  }
}

}  // namespace holopool
