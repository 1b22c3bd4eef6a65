#include "releaser.h"

#include <optional>
#include <system_error>
#include <thread>

#include "errors.h"

namespace holopool {

void Releaser::add(uintptr_t address, size_t size) {
  std::lock_guard guard(queue_mutex_);
  queue_.push_back({address, size});
  bytes_ += size;
}

void Releaser::finish() {
  if (!bytes_ || cuda::lost_to_fork()) return;
  std::lock_guard one_at_a_time(finishing_);
  std::vector<Range> ranges;
  {
    std::lock_guard guard(queue_mutex_);
    thread_due_ = false;
    ranges.swap(queue_);
  }
  std::optional<Error> failure;
  for (const Range& range : ranges) {
    try {
      source_->release(range.address, range.size);
      bytes_ -= range.size;
    } catch (const Error& error) {
      failure = error;
      std::lock_guard guard(queue_mutex_);
      queue_.push_back(range);
    }
  }
  if (failure) throw *failure;
}

void Releaser::finish_in_background() noexcept {
  if (!bytes_ || cuda::lost_to_fork()) return;
  std::lock_guard guard(queue_mutex_);
  if (queue_.empty() || thread_due_.exchange(true)) return;
  try {
    std::thread([self = shared_from_this()] {
      try {
        self->finish();
      } catch (const Error&) {  // the next trim tries again, and reports it
      }
    }).detach();
  } catch (const std::system_error&) {  // no thread to be had: the next trim does it
    thread_due_ = false;
  }
}

}  // namespace holopool
