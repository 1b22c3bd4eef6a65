// Finds writes outside a buffer, after its release or to one that is shared, and buffers that are
// sent unwritten. docs/sanitizer.md says what it sees. There is one for the process. Any thread may
// call it, with or without the GIL. sanitizer.cpp has a buffer's life, ticks.cpp a tick's, and
// sharing.cpp who else has a buffer.
#pragma once

#include <list>
#include <map>

#include "region.h"
#include "turns.h"

namespace holopool::sanitizer {

// By port, the receivers of each of an operator's outputs.
using Outputs = std::map<std::string, std::set<uint32_t>>;

class Sanitizer final : public Inspector {
 public:
  static Sanitizer& instance();
  static std::shared_ptr<Inspector> for_a_heap();

  void expect_request() override;
  Placement place(Kind kind, const SourceOptions& source, int device, size_t size) override;
  void release(uintptr_t address, Kind kind) noexcept override;
  void trim() noexcept override;
  void begin_tick(Operator& op) noexcept override;
  void end_tick(Operator& op) noexcept override;
  int64_t while_asleep(const std::function<void()>& sleep) noexcept override;

  // The part of a new block that is the buffer, once it has been aligned.
  void describe(Span buffer, std::string shape);
  void set_outputs(uint32_t label, Outputs outputs);
  // Of the Python operator that is ticking on this thread. With no port, a copy of it is sent.
  void emitted(const Layout& layout, const std::string& shape,
               const std::optional<std::string>& port);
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
    const std::set<uint32_t>* receivers = nullptr;
  };
  struct Watched {
    Sent part;
    std::vector<uint8_t> before;
  };
  struct Tick {
    Operator& op;
    Turns::Turn turn;
    uint64_t settled = 0;  // as it began
    std::vector<Sent> emitted{};
    std::vector<Watched> watched{};
    std::vector<Sent> made{};
  };
  static thread_local Tick* tick_;

  Sanitizer();
  Backing& backing_for(Kind kind, SourceOptions source, int device);
  Region* region_around(uintptr_t address);
  Region* region_of(const Sent& sent);
  uint64_t settle() const noexcept;
  bool is_settled(const Backing& backing) const;
  void touch(Region& region) { recent_.splice(recent_.begin(), recent_, region.in_recent); }
  std::vector<Region*> most_recent() const;
  static int64_t frame_now();
  Finding finding(Finding::Bug bug, const Region& region, uintptr_t address) const;
  void report(Finding finding);

  void check_guards(Region& region);
  void check_released(Region& region, bool in_full);
  void check_live();
  void quarantine_released();
  void quarantine(Region& region);
  std::list<Region>::iterator evict(std::list<Region>::iterator region);
  void check_all();
  void empty_quarantine();

  void deliver();
  void deliver_from_cpp(Region& region);
  bool leads_to(uint32_t from, uint32_t to);
  bool is_shared(const Region& region, const Delivery& delivery);
  void watch(Region& region, Span span);
  void watch_what_is_shared();
  void check_watched();
  void compare(Region& region, Span span, std::vector<uint8_t>& before);

  void check_sent();
  void report_if_unwritten(Region& region);
  std::optional<Finding> unwritten_in(Region& region, const Layout& layout);
  void note_what_is_kept();

  std::mutex mutex_;  // never taken with the GIL, and before any heap's lock
  Turns* turns_ = new Turns;
  std::map<std::tuple<Kind, int, bool, bool, int>, Backing> backings_;
  std::atomic<uint64_t> devices_{0}, releases_{0};
  // In this call: the devices that were waited for, and the releases that came before that.
  uint64_t settled_ = 0, settled_releases_ = 0;
  std::map<uintptr_t, Region> live_;  // by where each begins
  std::list<Region*> recent_;         // the same, latest used first
  std::vector<Region*> released_;     // of those, the ones that wait for their quarantine
  size_t in_released_ = 0;
  uint64_t round_ = 0;
  uintptr_t next_in_turn_ = 0;
  std::list<Region> quarantine_;  // oldest first
  size_t in_quarantine_ = 0;
  bool checks_all_in_full_ = false;
  uint32_t salt_ = 0;
  std::map<uint32_t, Outputs> outputs_;
  std::map<uint32_t, std::set<uint32_t>> downstream_;
  std::map<uint32_t, Origin> most_kept_;
  std::map<uint32_t, uint64_t> frames_;
  Findings findings_;
  bool has_news_ = false;
};

// One call's hold on the sanitizer.
class Sanitizer::Session {
 public:
  // The wait comes before the lock, since the GPU's work may itself wait for another thread.
  enum Wait { at_once, after_the_devices };
  explicit Session(Sanitizer& sanitizer, Wait wait = at_once) : sanitizer_(sanitizer) {
    unblocked_.engage();
    const uint64_t releases = sanitizer_.releases_;
    const auto settle = [&] { return sanitizer_.settle(); };
    const uint64_t settled = wait ? sanitizer_.turns_->without_overtaking(settle) : 0;
    sanitizer_.mutex_.lock();
    sanitizer_.settled_ = settled;
    sanitizer_.settled_releases_ = releases;
    for (auto& [key, backing] : sanitizer_.backings_) backing.forget_reads();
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
