// The ordering checker: it finds two accesses to the same byte with no order between them.
//
// Order is judged by the clocks of the moments at which the two were queued, so a race is found
// whether or not this run's order exposes it. What a kernel touches is known only once it has run,
// which may be after later work was checked. So an access is remembered for as long as any kernel
// that is still queued could race with it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "byte_set.h"
#include "clock.h"

namespace sim {

// One piece of a stream's work, or one access by the host.
struct Step {
  uint64_t order = 0;   // a later step has a higher one
  uint64_t stream = 0;  // the stream's id, or 0 for the host
  Point point{0, 0};
  Clock clock;
  const char* name = nullptr;  // of the kernel or the call
  bool is_on_legacy_stream = false;
};

enum class Use { read, write, atomic };

struct Access {
  std::shared_ptr<const Step> step;
  Use use;
  ByteSet bytes;
};

class Checker {
 public:
  // Adds `access` to the history of its allocation, and describes each race that it is in.
  std::vector<std::string> check(std::vector<Access>& history, Access access, const Clock& host);

  void kernel_was_queued(std::shared_ptr<const Step> kernel);
  void kernel_has_run(const Step& kernel);
  bool has_kernel_queued_before(uint64_t order) const;
  std::vector<Point> queued_kernels() const;

 private:
  bool could_race_with_a_queued_kernel(const Step& step) const;

  std::map<size_t, std::deque<std::shared_ptr<const Step>>> queued_kernels_;  // by stream slot
};

}  // namespace sim
