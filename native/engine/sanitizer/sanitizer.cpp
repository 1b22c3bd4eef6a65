#include "sanitizer.h"

#include <pthread.h>

#include "cuda/captures.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::sanitizer {
namespace {

using Bug = Finding::Bug;
constexpr size_t kSmallestGuard = kTextureAlignment, kLargestGuard = 16 << 10;
// The quarantine keeps this many bytes for as long as it can, and any more only for a frame or two.
constexpr size_t kUsualQuarantine = 4 << 20, kMostQuarantined = 256;
// While the quarantine, or one region, is no larger than this, all its bytes are checked after
// every tick.
constexpr size_t kCheapQuarantine = 16 << 20, kCheapRegion = 256 << 10;
// The bytes at each end of a larger region, which are always checked.
constexpr size_t kEnds = 4096;
// Each tick checks the guards of the buffers that were last used, and of as many others in turn.
constexpr size_t kRecent = 256;
// Bytes that other threads may release before we check them.
constexpr size_t kMostPutOff = 64 << 20;

thread_local std::string line_of_request;

}  // namespace

thread_local Sanitizer::CheckedTick* Sanitizer::tick_ = nullptr;

Sanitizer& Sanitizer::instance() {
  static Sanitizer& only = *new Sanitizer;  // leaked, since buffers are freed until the very end
  return only;
}

Sanitizer::Sanitizer() {
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] {
                   Sanitizer& self = instance();
                   self.turns_ = new Turns;
                   self.findings_ = {};
                   tick_ = nullptr;
                   self.mutex_.unlock();
                 });
}

std::shared_ptr<Inspector> Sanitizer::for_a_heap() {
  static std::mutex mutex;
  static int heaps = 0;
  const auto count = [](int change) {
    const std::lock_guard guard(mutex);
    tick_inspector = (heaps += change) ? &instance() : nullptr;
  };
  count(1);
  return std::shared_ptr<Inspector>(&instance(), [=](Inspector*) { count(-1); });
}

Backing& Sanitizer::backing_for(Kind kind, SourceOptions source, int device) {
  source.write_combined = false;  // the CPU could read such memory only very slowly
  if (kind != Kind::system) devices_ |= uint64_t{1} << device;
  const std::tuple key{kind, device, source.portable, source.read_mostly,
                       source.preferred_location.value_or(-2)};
  return backings_.try_emplace(key, kind, source, device).first->second;
}

Region* Sanitizer::region_around(uintptr_t address) {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address < region.whole.end() ? &region : nullptr;
}

std::vector<Region*> Sanitizer::most_recent() const {
  return {recent_.begin(), std::next(recent_.begin(), std::min(kRecent, recent_.size()))};
}

// A device cannot be waited for during a graph capture.
uint64_t Sanitizer::settle() const noexcept {
  uint64_t settled = 0;
  for (uint64_t left = cuda::lost_to_fork() ? 0 : devices_.load(); left; left &= left - 1) {
    try {
      const int device = __builtin_ctzll(left);
      const cuda::OnDevice on_device(device);
      if (!cuda::capture_under_way() && Ordering::wait_for_device(device, DeviceWait::as_free))
        settled |= uint64_t{1} << device;
    } catch (const Error&) {
    }
  }
  return settled;
}

bool Sanitizer::is_settled(const Backing& backing) const {
  return backing.kind == Kind::system || settled_ >> backing.device & 1;
}

int64_t Sanitizer::frame_now() {
  if (!tick_ || !tick_->op.ticks()) return 0;
  return tick_->op.computing() ? int64_t(tick_->op.ticks()) : -1;
}

Finding Sanitizer::finding(Bug bug, const Region& region, uintptr_t address) const {
  const uint32_t culprit = tick_ ? tick_->op.traits.label : 0;
  const auto offset = int64_t(address - region.buffer.address);
  const bool is_alone = tick_ ? !turns_->overlap() : !turns_->any();
  return {bug, culprit, frame_now(), offset, 0, region.origin, is_alone};
}

void Sanitizer::report(Finding finding) { has_news_ |= findings_.add(std::move(finding)); }

void Sanitizer::expect_request() { line_of_request = interpreter.current_line(); }

Placement Sanitizer::place(Kind kind, const SourceOptions& source, int device, size_t size) {
  Origin origin{0, frame_now(), line_of_request, {}, size, kind};
  if (tick_) origin.maker = tick_->op.traits.label;
  const size_t guard =
      std::clamp(round_up(size / 16, kSmallestGuard), kSmallestGuard, kLargestGuard);
  const size_t total = round_up(size, kSmallestGuard) + 2 * guard;

  for (const Session::DeviceSync wait : {Session::at_once, Session::after_the_devices}) {
    const Session session(*this, wait);
    if (wait) empty_quarantine();
    Backing& backing = backing_for(kind, source, device);
    const std::optional<Backing::Patterned> patterned = backing.take_patterned(total);
    const Placement at = patterned ? patterned->at : backing.take(total);
    if (!at.address) continue;
    // The salt also tells a region from all others.
    const uint64_t number = ++regions_made_;
    const uint64_t salt = number * kPeriod + (patterned ? patterned->salt : number * 61) % kPeriod;
    Region made{&backing,
                {at.address, total},
                {at.address + guard, size},
                at.device_address,
                salt,
                origin,
                round_,
                round_};
    if (patterned) {  // `describe` may turn the buffer's end into guard
      backing.fill({at.address, guard + kEnds}, made.salt);
      backing.fill({made.buffer.end() - kEnds, made.back_guard().size + kEnds}, made.salt);
    } else if (made.is_huge()) {
      backing.fill(made.front_guard(), made.salt);
      backing.fill(made.back_guard(), made.salt);
    } else {
      backing.fill(made.whole, made.salt);
    }
    backing.forbid(made.front_guard());
    backing.forbid(made.back_guard());
    if (tick_ && !tick_->op.traits.in_python) tick_->made.push_back({{made.buffer}, made.salt});
    Region& region = live_.emplace(at.address, std::move(made)).first->second;
    region.in_recent = recent_.insert(recent_.begin(), &region);
    return {at.address + guard, at.device_address + guard};
  }
  return {};
}

void Sanitizer::describe(Span buffer, std::string shape) {
  const Session session(*this);
  Region* const region = region_around(buffer.address);
  if (!region) return;
  if (!region->is_huge()) region->buffer = buffer;  // the rest already has the guards' pattern
  region->origin.size = buffer.size;
  region->origin.shape = shape;
}

void Sanitizer::release(uintptr_t address, Kind kind) noexcept {
  bool has_piled_up;
  {
    const Session session(*this);
    Region& region = *region_around(address);
    region.release = ++releases_;
    region.released_by = tick_ ? tick_->op.traits.label : 0;
    released_.push_back(&region);
    has_piled_up = (in_released_ += region.whole.size) > kMostPutOff;
    // The checks are put off if they can be. A tick on another thread may have written the buffer,
    // and should be the one to be blamed. And the thread of a stream's callback must not wait for
    // the device.
    const bool can_wait = turns_->any() || (kind != Kind::system && !frames_.empty());
    if (!tick_ && can_wait && !has_piled_up) return;
  }
  const bool waits = kind != Kind::system || has_piled_up;
  Session session(*this, waits ? Session::after_the_devices : Session::at_once);
  session.attempt([&] { quarantine_released(); });
}

// A write is undone once it is found, so that the next is found too.
void Sanitizer::check_guards(Region& region) {
  for (const Span& guard : {region.front_guard(), region.back_guard()}) {
    if (const auto written = region.backing->first_written(guard, region.salt)) {
      Finding found = finding(Bug::overrun, region, *written);
      found.is_certain &= region.round_checked >= round_;
      report(std::move(found));
      touch(region);
      region.backing->fill(guard, region.salt);
      region.backing->forbid(guard);
    }
  }
}

void Sanitizer::check_live() {
  std::vector<Region*> chosen = most_recent();
  auto next = live_.lower_bound(next_in_turn_);
  for (size_t count = live_.size() > kRecent ? kRecent : 0; count--; ++next) {
    if (next == live_.end()) next = live_.begin();
    chosen.push_back(&next->second);
    next_in_turn_ = next->first + 1;
  }
  for (Region* region : chosen)
    if (region->round_checked <= round_ && is_settled(*region->backing)) {
      check_guards(*region);
      region->round_checked = round_ + 1;
    }
}

void Sanitizer::quarantine_released() {
  for (size_t at = 0; at < released_.size();) {
    Region& region = *released_[at];
    if (region.release > settled_releases_ || !is_settled(*region.backing)) {
      ++at;
      continue;
    }
    if (region.released_by && region.released_by != region.origin.maker)
      report_if_unwritten(region);
    if (tick_)
      for (auto& [part, before] : tick_->copies)
        if (part.salt == region.salt) compare(region, part.layout.span, before);
    check_guards(region);
    released_.erase(released_.begin() + at);
    in_released_ -= region.whole.size;
    quarantine(region);
  }
}

void Sanitizer::quarantine(Region& live) {
  recent_.erase(live.in_recent);
  Region& region = quarantine_.emplace_back(std::move(live_.extract(live.whole.address).mapped()));
  in_quarantine_ += region.whole.size;
  if (region.is_huge()) return void(evict(std::prev(quarantine_.end())));
  region.outlived_its_tick = region.round_made < round_;
  region.round_released = round_;
  region.released_in = frames_.count(region.origin.maker) ? frames_[region.origin.maker] : 0;
  region.backing->fill(region.buffer, region.salt);
  region.backing->forbid(region.buffer);
  const size_t most = frames_.empty() ? kCheapQuarantine + region.whole.size : kLargestQuarantine;
  while (in_quarantine_ > std::min(most, kLargestQuarantine) ||
         quarantine_.size() > kMostQuarantined) {
    check_released(quarantine_.front(), true);
    evict(quarantine_.begin());
  }
}

void Sanitizer::check_released(Region& region, bool in_full) {
  if (!is_settled(*region.backing)) return;
  const Span whole = region.whole;
  const size_t end = std::min(whole.size / 2, region.front_guard().size + kEnds);
  const auto written_in = [&](Span span) {
    return region.backing->first_written(span, region.salt);
  };
  auto written = written_in(in_full ? whole : Span{whole.address, end});
  if (!written && !in_full) written = written_in({whole.end() - end, end});
  const bool missed_a_tick = std::exchange(region.missed_a_tick, !in_full);
  if (!written) return;
  Finding found = finding(Bug::use_after_free, region, *written);
  const bool in_an_end = *written < whole.address + end || *written >= whole.end() - end;
  if (missed_a_tick && !in_an_end) found.is_certain = false;
  checks_all_in_full_ = true;  // so that a repeat of the bug is blamed on the right tick
  report(std::move(found));
  region.backing->fill(whole, region.salt);
  region.backing->forbid(whole);
}

std::list<Region>::iterator Sanitizer::evict(std::list<Region>::iterator region) {
  const auto [backing, whole] = std::pair(region->backing, region->whole);
  const Backing::Patterned memory{
      {whole.address, region->device_address}, whole.size, region->salt};
  const bool is_worth_keeping = whole.size > kCheapRegion && !region->is_huge() &&
                                !region->missed_a_tick && is_settled(*backing);
  in_quarantine_ -= whole.size;
  const auto next = quarantine_.erase(region);
  is_worth_keeping ? backing->keep(memory) : backing->give_back(whole);
  return next;
}

void Sanitizer::check_all() {
  const uint32_t label = tick_ ? tick_->op.traits.label : 0;
  // We do not see what such a tick receives.
  const bool in_cpp = tick_ && !tick_->op.traits.in_python;
  const bool is_cheap = checks_all_in_full_ || in_quarantine_ <= kCheapQuarantine || !tick_;
  for (auto each = quarantine_.begin(); each != quarantine_.end();) {
    Region& region = *each;
    const bool is_its_maker = region.origin.maker == label;
    const bool has_had_it =
        is_its_maker || region.receivers.count(label) || (in_cpp && region.outlived_its_tick);
    check_released(region, is_cheap || has_had_it || region.whole.size <= kCheapRegion);
    // A region is old once its maker has had a tick since the release. If it was sent, the other
    // operators must have had one too: by the next tick of the one that released it, or else by the
    // maker's second.
    const uint64_t makers_ticks =
        frames_.count(region.origin.maker) ? frames_[region.origin.maker] : 0;
    const bool is_old =
        tick_ && (is_its_maker ? makers_ticks > region.released_in + region.outlived_its_tick
                               : region.released_by == label && makers_ticks > region.released_in &&
                                     region.round_released < round_);
    each = is_old && in_quarantine_ > kUsualQuarantine ? evict(each) : std::next(each);
  }
  quarantine_released();
  check_live();
  ++round_;
}

void Sanitizer::empty_quarantine() {
  quarantine_released();
  while (!quarantine_.empty()) {
    check_released(quarantine_.front(), true);
    evict(quarantine_.begin());
  }
  for (auto& [key, backing] : backings_) backing.trim();
}

void Sanitizer::trim() noexcept {
  Session session(*this, Session::after_the_devices);
  session.attempt([&] { empty_quarantine(); });
}

void Sanitizer::finish() noexcept {
  Session session(*this, Session::after_the_devices);
  if (!tick_ && turns_->any()) return;  // another fragment is still running
  session.attempt([&] {
    for (auto& [address, region] : live_) {
      region.if_sent.reset();
      region.deliveries = {};
      if (is_settled(*region.backing)) check_guards(region);
    }
    empty_quarantine();
  });
  frames_.clear();
}

std::vector<Finding> Sanitizer::findings() {
  const Session session(*this);
  return findings_.all;
}

std::optional<Origin> Sanitizer::most_kept_by(uint32_t label) {
  const Session session(*this);
  const auto found = most_kept_.find(label);
  return found == most_kept_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace holopool::sanitizer
