// Finds writes outside a buffer, after its release or while another operator can read it, and
// buffers that are sent unwritten. docs/sanitizer.md says what it sees.
//
// It cannot instrument kernels or compiled operators, so it looks at the memory instead. Guards,
// new buffers and released buffers hold a known pattern. Ticks run one at a time, and the memory is
// checked after each, so a changed byte has only one suspect.
//
// A process has one sanitizer, and any thread may call it, with or without the GIL. sanitizer.cpp
// follows a buffer, ticks.cpp follows a tick, and sharing.cpp finds the writes that harm another
// operator.
#pragma once

#include <list>
#include <map>

#include "region.h"
#include "turns.h"

namespace holopool::sanitizer {

// A write that is a bug only if another operator still refers to the buffer, or may be in a tick.
struct Suspicion {
  Finding finding;
  Span part, changed;
  bool has_its_own_tensor;  // as in `Risk`
};
enum class Certainty { no, perhaps, yes };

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

  // Says which part of a new block is the buffer, once that has been aligned.
  void describe(Span buffer, std::string shape);
  void set_outputs(uint32_t label, std::vector<Output> outputs);
  // These two are for the Python operator that is ticking on this thread. With no port, a copy of
  // the buffer is sent. The first returns whether the memory is the sanitizer's.
  bool emitted(const Layout& layout, const std::string& shape,
               const std::optional<std::string>& port);
  void received(Span span, const std::string& shape, const Receipt& receipt);
  // For a C++ operator's tick. The first of the candidates that lies in a buffer was sent, or
  // with no transmitter was received.
  void passed_in_cpp(const std::vector<Span>& candidates, uintptr_t transmitter);
  // Checks everything, and empties the quarantine.
  void finish() noexcept;

  std::vector<Finding> findings();
  std::optional<Origin> most_kept_by(uint32_t label);
  void (*on_new_finding)() = [] {};  // called with no lock, and not before a tick is over
  Certainty (*ask_about)(const Suspicion&) = [](const Suspicion&) { return Certainty::perhaps; };

 private:
  class Session;
  struct BufferPart {
    Layout layout;
    uint64_t salt;  // tells its region from a later one at the same address
  };
  struct SentPart : BufferPart {
    std::vector<Link> links;
  };
  struct CopiedPart {
    BufferPart part;
    std::vector<uint8_t> before;
  };
  // A buffer of a ring, which the operator may have kept from an earlier tick.
  struct KeptPart {
    BufferPart part;
    uint64_t journey;
    Suspicion question;
    bool was_kept = false;
  };
  struct CheckedTick {
    Operator& op;
    Turns::Turn turn;
    uint64_t settled = 0;  // the devices that were waited for as the tick began
    std::vector<SentPart> emitted{}, published{};  // by a Python operator, and by a C++ one
    std::vector<CopiedPart> copies{};
    std::vector<BufferPart> made{};
    std::vector<Suspicion> suspicions{};
    std::vector<KeptPart> kept{};
    SafeAfter safe_after{};
  };
  static thread_local CheckedTick* tick_;

  Sanitizer();
  Backing& backing_for(Kind kind, SourceOptions source, int device);
  Region* region_around(uintptr_t address);
  Region* region_of(const BufferPart& sent);
  // Waits for the devices, and returns a bit mask of those that are now idle.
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
  void guess_deliveries();
  void copy_for_comparison(Region& region, Span span);
  void copy_what_is_at_risk();
  void note_arrival(Region& region, Span span, const Receipt& receipt);
  void list_what_may_be_kept(Region& region);
  void compare_with_copies();
  void compare(Region& region, Span span, std::vector<uint8_t>& before);
  std::vector<Finding> confirm_suspicions();

  void check_sent();
  void report_if_unwritten(Region& region);
  std::optional<Finding> unwritten_in(Region& region, const Layout& layout);
  void note_what_is_kept();

  std::mutex mutex_;  // never taken with the GIL, and before any heap's lock
  Turns* turns_ = new Turns;
  std::map<std::tuple<Kind, int, bool, bool, int>, Backing> backings_;
  std::atomic<uint64_t> devices_{0}, releases_{0};
  // For the current Session: the devices that it waited for, and the number of releases before that
  // wait.
  uint64_t settled_ = 0, settled_releases_ = 0;
  std::map<uintptr_t, Region> live_;  // by where each begins
  std::list<Region*> recent_;         // the live regions, most recently used first
  std::vector<Region*> released_;     // the live regions that are waiting for the quarantine
  size_t in_released_ = 0;
  uint64_t round_ = 0;
  uintptr_t next_in_turn_ = 0;
  std::list<Region> quarantine_;  // oldest first
  size_t in_quarantine_ = 0;
  bool checks_all_in_full_ = false;
  uint64_t regions_made_ = 0;
  Flows flows_;
  std::map<uint32_t, Origin> most_kept_;
  std::map<uint32_t, uint64_t> frames_;
  Findings findings_;
  bool has_news_ = false;
};

// Holds the sanitizer's mutex for one call, without the GIL. It may first wait for the devices, so
// that their memory can be read.
class Sanitizer::Session {
 public:
  // The wait comes before the lock, since the GPU's work may itself wait for another thread.
  enum DeviceSync { at_once, after_the_devices };
  explicit Session(Sanitizer& sanitizer, DeviceSync wait = at_once) : sanitizer_(sanitizer) {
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
  // Runs checks and ignores CUDA's errors. CUDA may have gone, at exit, or the app may have broken
  // its context, and will get that error itself.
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
