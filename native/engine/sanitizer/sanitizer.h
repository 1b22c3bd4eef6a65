// Finds writes outside a buffer, after its release or to one that is shared, and buffers that are
// sent unwritten. docs/sanitizer.md says what it sees. There is one for the process. Any thread may
// call it, with or without the GIL. sanitizer.cpp has a buffer's life, and ticks.cpp a tick's.
#pragma once

#include <list>
#include <map>

#include "region.h"
#include "turns.h"
#include "unwritten.h"

namespace holopool::sanitizer {

// By port, the receivers of each of an operator's outputs.
using Outputs = std::map<std::string, std::set<uint32_t>>;

class Sanitizer final : public Inspector {
 public:
  static Sanitizer& instance();
  static std::shared_ptr<Inspector> for_a_heap();

  void expect_request() override;
  Placement place(Kind kind, const SourceOptions& source, int device, size_t size) override;
  void release(uintptr_t address) noexcept override;
  void begin_tick(Operator& op) noexcept override;
  void end_tick(Operator& op) noexcept override;
  int64_t while_asleep(const std::function<void()>& sleep) noexcept override;

  // The part of a new block that is the buffer, once it has been aligned.
  void describe(Span buffer, std::string shape);
  void set_outputs(uint32_t label, Outputs outputs);
  // Of the Python operator that is ticking on this thread.
  void emitted(const Layout& layout, const std::string& shape, const std::string& port);
  void received(Span span, const std::string& shape);
  // Checks everything, and empties the quarantine.
  void finish() noexcept;

  std::vector<Finding> findings();
  std::optional<Origin> most_kept_by(uint32_t label);
  void (*on_new_finding)() = [] {};  // called with no lock, and not before a tick is over

 private:
  class Session;
  struct Sent {
    Layout layout;
    uint32_t salt;  // which tells its region from a later one at that address
  };
  struct Watched {
    Sent part;
    std::vector<uint8_t> before;
  };
  struct Tick {
    Operator& op;
    Turns::Turn turn;
    std::vector<Sent> emitted{};
    std::vector<Watched> watched{};
    std::vector<Sent> made{};
  };
  static thread_local Tick* tick_;

  Sanitizer();
  Backing& backing_for(Kind kind, const SourceOptions& source, int device);
  Region* region_around(uintptr_t address);
  Region* region_of(const Sent& sent);
  bool is_settled(const Backing& backing);
  Finding finding(Finding::Bug bug, const Region& region, uintptr_t address) const;
  void report(Finding finding);

  void check_guards(Region& region);
  void check_released(Region& region, bool in_full);
  void quarantine(uintptr_t address);
  std::list<Region>::iterator evict(std::list<Region>::iterator region);
  void check_all();
  void empty_quarantine();

  void watch(Region& region, Span span);
  void watch_what_is_shared();
  void check_watched();
  void compare(Region& region, Span span, const std::vector<uint8_t>& before);
  void check_sent();
  std::optional<Finding> unwritten_in(Region& region, const Layout& layout);
  void note_what_is_kept();

  std::mutex mutex_;  // never taken with the GIL, and before any heap's lock
  Turns* turns_ = new Turns;
  std::map<std::tuple<Kind, int, bool, bool, bool, int>, Backing> backings_;
  std::map<const Backing*, bool> settled_;  // in this call
  std::map<uintptr_t, Region> live_;        // by where each begins
  std::list<Region> quarantine_;            // oldest first
  size_t in_quarantine_ = 0;
  bool checks_all_in_full_ = false;
  uint32_t salt_ = 0;
  std::map<uint32_t, Outputs> outputs_;
  std::map<uint32_t, Origin> most_kept_;
  std::map<uint32_t, uint64_t> frames_;
  Findings findings_;
  bool has_news_ = false;
};

// One call's hold on the sanitizer.
class Sanitizer::Session {
 public:
  explicit Session(Sanitizer& sanitizer) : sanitizer_(sanitizer) {
    unblocked_.engage();
    sanitizer_.mutex_.lock();
    sanitizer_.settled_.clear();
  }
  ~Session() {
    const bool has_news = !tick_ && std::exchange(sanitizer_.has_news_, false);
    sanitizer_.mutex_.unlock();
    if (has_news) sanitizer_.on_new_finding();
  }
  // CUDA may have gone, at exit, or the app may have broken its context. It will hear of that
  // itself.
  template <typename Checks>
  void attempt(Checks checks) noexcept {
    try {
      checks();
    } catch (const Error&) {
    }
  }

 private:
  Sanitizer& sanitizer_;
  Unblocked unblocked_;
};

}  // namespace holopool::sanitizer
