// Gives slabs back to a source whose release waits for the whole device, as cudaFree does.
// That wait must not fall on a request that has room, nor happen under the heap's lock.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/sources/source.h"

namespace holopool {

class Releaser : public std::enable_shared_from_this<Releaser> {
 public:
  // `all_under_way` is shared by the pools of one heap.
  Releaser(std::shared_ptr<Source> source, std::shared_ptr<std::atomic<size_t>> all_under_way)
      : source_(std::move(source)), all_under_way_(std::move(all_under_way)) {}

  void add(uintptr_t address, size_t size);
  // Added, and not yet back with the source. The first leaves out what has failed.
  size_t under_way() const { return under_way_; }
  size_t bytes() const { return under_way_ + failed_; }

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
  std::mutex finishing_;  // held throughout, so that `finish` also waits for one under way
  std::mutex queue_mutex_;
  std::vector<Range> queue_, failures_;
  std::atomic<size_t> under_way_{0}, failed_{0};
  std::atomic<bool> thread_due_{false};
};

}  // namespace holopool
