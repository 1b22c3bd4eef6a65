// Gives slabs back to a source whose release waits for the whole device, as cudaFree does. That
// wait must not fall on a request that has room, nor happen under the heap's lock. So slabs are
// queued here, and released on a background thread or by a caller that has dropped the lock. Any
// thread may call this class.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/sources/source.h"

namespace holopool {

class Releaser : public std::enable_shared_from_this<Releaser> {
 public:
  // `all_under_way` is shared by all the subheaps under one total cap.
  Releaser(std::shared_ptr<Source> source, std::shared_ptr<std::atomic<size_t>> all_under_way)
      : source_(std::move(source)), all_under_way_(std::move(all_under_way)) {}

  void add(uintptr_t address, size_t size);
  // Bytes that were added and are not yet back with the source. `under_way` leaves out those whose
  // release has failed.
  size_t under_way() const { return under_way_; }
  size_t bytes() const { return under_way_ + failed_; }
  // Whether a release has been waiting for the device for more than a moment.
  bool is_held_up() const;

  // Releases all that was added, or has failed before. It throws if any fails again.
  void finish() { release_queued(true); }
  // Releases what was added, on a thread that ends when it is done.
  void finish_in_background() noexcept;

 private:
  struct Range {
    uintptr_t address;
    size_t size;
  };

  void release_queued(bool retry);

  const std::shared_ptr<Source> source_;
  const std::shared_ptr<std::atomic<size_t>> all_under_way_;
  std::mutex finishing_;  // held during a release, so that `finish` waits for one that is under way
  std::mutex queue_mutex_;
  std::vector<Range> queue_, failures_;
  std::atomic<size_t> under_way_{0}, failed_{0};
  std::atomic<int64_t> call_began_{INT64_MAX};  // of the release that is under way
  std::atomic<bool> thread_due_{false};
};

}  // namespace holopool
