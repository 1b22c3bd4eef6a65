#include "sanitizer.h"

#include <pthread.h>

#include "engine/pipeline.h"

namespace holopool::sanitizer {
namespace {

using Bug = Finding::Bug;
constexpr size_t kSmallestGuard = kTextureAlignment, kLargestGuard = 16 << 10;
// The quarantine keeps this much for as long as it can, and more only for a frame or two.
constexpr size_t kUsualQuarantine = 4 << 20, kLargestQuarantine = 256 << 20, kMostQuarantined = 256;
// Up to this, every tick is followed by a look at every byte of it.
constexpr size_t kCheapQuarantine = 16 << 20, kCheapRegion = 256 << 10;
constexpr size_t kEnds = 4096;  // of a larger region, which are always looked at

thread_local std::string line_of_request;

}  // namespace

thread_local Sanitizer::Tick* Sanitizer::tick_ = nullptr;

Sanitizer& Sanitizer::instance() {
  static Sanitizer& only = *new Sanitizer;  // leaked, since buffers are freed until the very end
  return only;
}

Sanitizer::Sanitizer() {
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] {
                   Sanitizer& self = instance();
                   self.turns_ = new Turns, self.findings_ = {}, tick_ = nullptr;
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
  return count(1), std::shared_ptr<Inspector>(&instance(), [=](Inspector*) { count(-1); });
}

Backing& Sanitizer::backing_for(Kind kind, const SourceOptions& source, int device) {
  const std::tuple key{kind,
                       device,
                       source.portable,
                       source.write_combined,
                       source.read_mostly,
                       source.preferred_location.value_or(-2)};
  return backings_.try_emplace(key, kind, source, device).first->second;
}

Region* Sanitizer::region_around(uintptr_t address) {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address < region.whole.end() ? &region : nullptr;
}

bool Sanitizer::is_settled(const Backing& backing) {
  const auto [known, is_new] = settled_.emplace(&backing, false);
  if (is_new) known->second = backing.settle();
  return known->second;
}

Finding Sanitizer::finding(Bug bug, const Region& region, uintptr_t address) const {
  const uint32_t culprit = tick_ ? tick_->op.traits.label : 0;
  const auto offset = int64_t(address - region.buffer.address);
  return {bug,           culprit,           tick_ ? tick_->op.ticks() : 0, offset, 0,
          region.origin, !turns_->overlap()};
}

void Sanitizer::report(Finding finding) { has_news_ |= findings_.add(std::move(finding)); }

void Sanitizer::expect_request() { line_of_request = interpreter.current_line(); }

Placement Sanitizer::place(Kind kind, const SourceOptions& source, int device, size_t size) {
  Origin origin{0, 0, line_of_request, {}, size, kind};
  if (tick_) origin.maker = tick_->op.traits.label, origin.frame = tick_->op.ticks();
  const size_t guard =
      std::clamp(round_up(size / 16, kSmallestGuard), kSmallestGuard, kLargestGuard);
  const size_t total = round_up(size, kSmallestGuard) + 2 * guard;

  const Session session(*this);
  Backing& backing = backing_for(kind, source, device);
  Placement at = backing.take(total);
  if (!at.address) empty_quarantine(), at = backing.take(total);
  if (!at.address) return {};
  Region region{&backing, {at.address, total}, {at.address + guard, size}, salt_ += 61, origin};
  backing.fill(region.whole, region.salt);
  backing.forbid(region.front_guard()), backing.forbid(region.back_guard());
  if (tick_ && !tick_->op.traits.releases_late)
    tick_->made.push_back({{region.buffer}, region.salt});
  live_.emplace(at.address, std::move(region));
  return {at.address + guard, at.device_address + guard};
}

void Sanitizer::describe(Span buffer, std::string shape) {
  const Session session(*this);
  if (Region* region = region_around(buffer.address))
    region->buffer = buffer, region->origin.size = buffer.size, region->origin.shape = shape;
}

void Sanitizer::release(uintptr_t address) noexcept {
  Session session(*this);
  Region& region = *region_around(address);
  region.is_released = true;
  const bool by_its_maker = tick_ && tick_->op.traits.label == region.origin.maker;
  if (region.if_sent && !by_its_maker) report(*region.if_sent);
  // The tick that is running on another thread may have written it, and will answer for that.
  if (!tick_ && turns_->any()) return;
  session.attempt([&] {
    if (!is_settled(*region.backing)) return;
    if (tick_)
      for (const auto& [part, before] : tick_->watched)
        if (part.salt == region.salt) compare(region, part.layout.span, before);
    check_guards(region), quarantine(region.whole.address);
  });
}

// A write is undone once it is found, so that the next is found too.
void Sanitizer::check_guards(Region& region) {
  for (const Span& guard : {region.front_guard(), region.back_guard()}) {
    if (const auto written = region.backing->first_written(guard, region.salt)) {
      report(finding(Bug::overrun, region, *written));
      region.backing->fill(guard, region.salt), region.backing->forbid(guard);
    }
  }
}

void Sanitizer::quarantine(uintptr_t address) {
  Region& region = quarantine_.emplace_back(std::move(live_.extract(address).mapped()));
  in_quarantine_ += region.whole.size;
  region.released_in = frames_.count(region.origin.maker) ? frames_[region.origin.maker] : 0;
  region.backing->fill(region.buffer, region.salt), region.backing->forbid(region.buffer);
  const size_t most = frames_.empty() ? kCheapQuarantine + region.whole.size : kLargestQuarantine;
  while (in_quarantine_ > std::min(most, kLargestQuarantine) ||
         quarantine_.size() > kMostQuarantined)
    check_released(quarantine_.front(), true), evict(quarantine_.begin());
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
  checks_all_in_full_ = true;  // the app has a bug, and its repeat will say whose it is
  report(std::move(found));
  region.backing->fill(whole, region.salt), region.backing->forbid(whole);
}

std::list<Region>::iterator Sanitizer::evict(std::list<Region>::iterator region) {
  const auto [backing, whole] = std::pair(region->backing, region->whole);
  in_quarantine_ -= whole.size;
  const auto next = quarantine_.erase(region);
  return backing->give_back(whole), next;
}

void Sanitizer::check_all() {
  const uint32_t label = tick_ ? tick_->op.traits.label : 0;
  const bool in_cpp = tick_ && !tick_->op.traits.releases_late;  // whose receipts are not seen
  const bool is_cheap = checks_all_in_full_ || in_quarantine_ <= kCheapQuarantine || !tick_;
  for (auto each = quarantine_.begin(); each != quarantine_.end();) {
    Region& region = *each;
    const bool is_its_maker = region.origin.maker == label;
    const bool has_had_it =
        is_its_maker || region.receivers.count(label) || (in_cpp && region.outlived_its_tick);
    check_released(region, is_cheap || has_had_it || region.whole.size <= kCheapRegion);
    // Its maker has had a tick since, and so have the others if it was sent.
    const bool is_old =
        tick_ && is_its_maker && frames_[label] > region.released_in + region.outlived_its_tick;
    each = is_old && in_quarantine_ > kUsualQuarantine ? evict(each) : std::next(each);
  }
  std::vector<uintptr_t> released;
  for (auto& [address, region] : live_) {
    if (!is_settled(*region.backing)) continue;
    check_guards(region);
    region.outlived_its_tick = true;
    if (region.is_released) released.push_back(address);
  }
  for (uintptr_t address : released) quarantine(address);
}

void Sanitizer::empty_quarantine() {
  while (!quarantine_.empty())
    check_released(quarantine_.front(), true), evict(quarantine_.begin());
  for (auto& [key, backing] : backings_) backing.trim();
}

void Sanitizer::finish() noexcept {
  Session session(*this);
  if (!tick_ && turns_->any()) return;  // another fragment is still running
  for (auto& [address, region] : live_) region.if_sent.reset();
  session.attempt([&] { check_all(), empty_quarantine(); });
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
