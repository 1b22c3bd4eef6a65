// Gives slabs back to a source whose release waits for the whole device, as cudaFree does.
// That wait must not fall on a request that has room, nor happen under the heap's lock.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "source.h"

namespace holopool {

class Releaser : public std::enable_shared_from_this<Releaser> {
 public:
  explicit Releaser(std::shared_ptr<Source> source) : source_(std::move(source)) {}

  void add(uintptr_t address, size_t size);
  // Added, and not yet back with the source.
  size_t bytes() const { return bytes_; }

  // Releases all that was added. What fails stays for the next time, and its error is thrown.
  void finish();
  // The same on a thread of its own, which ends when it is done.
  void finish_in_background() noexcept;

 private:
  struct Range {
    uintptr_t address;
    size_t size;
  };

  const std::shared_ptr<Source> source_;
  std::mutex finishing_;  // held throughout, so that `finish` also waits for one under way
  std::mutex queue_mutex_;
  std::vector<Range> queue_;
  std::atomic<size_t> bytes_{0};
  std::atomic<bool> thread_due_{false};
};

}  // namespace holopool
