// What the sanitizer does around a tick, and with the messages that pass in it.
#include "engine/pipeline.h"
#include "sanitizer.h"

namespace holopool::sanitizer {
namespace {

// A tick compares at most this much with a copy, of buffers that it did not receive in that tick.
constexpr size_t kMostWatchedInCpp = 64 << 20, kMostWatchedInPython = 8 << 20;
constexpr int64_t kLongestLateRelease = 50 * kMillisecond;

}  // namespace

Region* Sanitizer::region_of(const Sent& sent) {
  Region* region = region_around(sent.layout.span.address);
  return region && region->salt == sent.salt && is_settled(*region->backing) ? region : nullptr;
}

void Sanitizer::begin_tick(Operator& op) noexcept {
  if (tick_) return;  // an app that runs inside a tick
  Unblocked unblocked;
  unblocked.engage();
  // What was dropped before this tick must be in quarantine by now.
  if (pipelines_releasing_late) interpreter.finish_late_releases(kLongestLateRelease);
  auto* tick = new Tick{op, {op.traits.label}};
  turns_->take(tick->turn);
  tick_ = tick;
  Session session(*this);
  frames_[op.traits.label] = op.ticks();
  session.attempt([&] { watch_what_is_shared(); });
}

void Sanitizer::end_tick(Operator& op) noexcept {
  if (!tick_ || &tick_->op != &op) return;
  const std::unique_ptr<Tick> tick(tick_);
  Session session(*this);
  session.attempt([&] { check_watched(), check_sent(), check_all(); });
  note_what_is_kept();
  turns_->give_up(tick->turn);
  tick_ = nullptr;
}

int64_t Sanitizer::while_asleep(const std::function<void()>& sleep) noexcept {
  if (!tick_ || !ticking) return sleep(), 0;  // the second: it is the sanitizer that waits
  {
    Session session(*this);
    session.attempt([&] { check_watched(), check_all(); });
    turns_->give_up(tick_->turn);
  }
  sleep();
  const int64_t woke = read_clock();
  turns_->take(tick_->turn);
  Session session(*this);
  session.attempt([&] {
    for (const Watched& each : std::exchange(tick_->watched, {}))
      if (Region* region = region_of(each.part)) watch(*region, each.part.layout.span);
  });
  return read_clock() - woke;
}

void Sanitizer::set_outputs(uint32_t label, Outputs outputs) {
  const Session session(*this);
  outputs_[label] = std::move(outputs);
}

void Sanitizer::emitted(const Layout& layout, const std::string& shape, const std::string& port) {
  const Session session(*this);
  Region* region = region_around(layout.span.address);
  if (!tick_ || !region || layout.span.end() > region->whole.end()) return;
  if (region->origin.shape.empty() && layout.span.size == region->buffer.size)
    region->origin.shape = shape;
  tick_->emitted.push_back({layout, region->salt});
  const std::set<uint32_t>& receivers = outputs_[tick_->op.traits.label][port];
  // With dynamic flows a message need not go to all of them.
  if (receivers.size() > 1 && !tick_->op.traits.sends_early())
    region->shared_with.insert(receivers.begin(), receivers.end());
}

void Sanitizer::received(Span span, const std::string& shape) {
  Session session(*this);
  Region* region = region_around(span.address);
  if (!tick_ || !region || span.end() > region->whole.end()) return;
  if (region->origin.shape.empty() && span.size == region->buffer.size)
    region->origin.shape = shape;
  if (auto found = std::exchange(region->if_sent, {}))
    found->buffer = region->origin, report(*found);
  const uint32_t label = tick_->op.traits.label;
  region->receivers.insert(label);
  session.attempt([&] {
    if (region->shared_with.count(label) && is_settled(*region->backing)) watch(*region, span);
  });
}

void Sanitizer::watch(Region& region, Span span) {
  for (const Watched& each : tick_->watched)
    if (each.part.salt == region.salt && each.part.layout.span.address <= span.address &&
        span.end() <= each.part.layout.span.end())
      return;
  const uint8_t* bytes = region.backing->view(span);
  tick_->watched.push_back({{{span}, region.salt}, {bytes, bytes + span.size}});
}

// In C++, all that it may receive. In Python, what it has kept of what it received earlier.
void Sanitizer::watch_what_is_shared() {
  const OperatorTraits& traits = tick_->op.traits;
  std::vector<Region*> shared;
  for (auto& [address, region] : live_)
    if (region.shared_with.count(traits.label) && !region.is_released &&
        (!traits.releases_late || region.receivers.count(traits.label)))
      shared.push_back(&region);
  std::sort(shared.begin(), shared.end(), [](Region* a, Region* b) { return a->salt > b->salt; });
  size_t room = traits.releases_late ? kMostWatchedInPython : kMostWatchedInCpp;
  for (Region* region : shared) {
    const bool fits =
        region->buffer.size <= room || (region == shared.front() && !traits.releases_late);
    if (!fits || !is_settled(*region->backing)) continue;
    room -= std::min(room, region->buffer.size);
    watch(*region, region->buffer);
  }
}

void Sanitizer::check_watched() {
  for (const auto& [part, before] : tick_->watched)
    if (Region* region = region_of(part)) compare(*region, part.layout.span, before);
}

void Sanitizer::compare(Region& region, Span span, const std::vector<uint8_t>& before) {
  const uint8_t* now = region.backing->view(span);
  if (!std::memcmp(now, before.data(), span.size)) return;
  const size_t at = std::mismatch(now, now + span.size, before.data()).first - now;
  report(finding(Finding::Bug::shared_write, region, span.address + at));
}

std::optional<Finding> Sanitizer::unwritten_in(Region& region, const Layout& layout) {
  const Span stretch = unwritten_stretch(region.backing->view(layout.span), layout, region.salt);
  if (!stretch.size) return {};
  const bool is_all = stretch.size == layout.span.size;
  Finding found = finding(is_all ? Finding::Bug::uninitialized : Finding::Bug::partly_unwritten,
                          region, stretch.address);
  found.length = stretch.size, found.is_certain = true;
  return found;
}

// Not at the emit, since a message leaves only when its tick is over.
void Sanitizer::check_sent() {
  const Operator& op = tick_->op;
  for (const Sent& sent : tick_->emitted) {
    Region* region = region_of(sent);
    if (!region || (region->was_judged && region->origin.maker != op.traits.label)) continue;
    if (auto found = unwritten_in(*region, sent.layout)) report(std::move(*found));
  }
  for (const Sent& sent : tick_->emitted)
    if (Region* region = region_of(sent)) region->was_judged = true;
  if (!op.computing() || op.traits.next.empty() || tick_->made.empty()) return;

  // Which output a C++ operator's buffer went to is not seen, so a receiver of any other is spared.
  std::set<uint32_t> shared;
  for (bool of_several : {true, false})
    for (const auto& [port, receivers] : outputs_[op.traits.label])
      for (uint32_t each : receivers)
        if (of_several == (receivers.size() > 1))
          of_several ? void(shared.insert(each)) : void(shared.erase(each));
  for (const Sent& made : tick_->made) {
    if (Region* region = region_of(made)) {
      region->if_sent = unwritten_in(*region, made.layout), region->was_judged = true;
      if (!op.traits.sends_early()) region->shared_with = shared;
    }
  }
}

// So that a leak's finding can say what it is made of.
void Sanitizer::note_what_is_kept() {
  const uint32_t label = tick_->op.traits.label;
  if (!tick_->op.computing()) return;
  std::map<std::pair<uint32_t, std::string_view>, size_t> bytes;
  const Origin* most = nullptr;
  size_t most_bytes = 0;
  for (const auto& [address, region] : live_) {
    if (region.origin.maker != label && !region.receivers.count(label)) continue;
    const size_t sum = bytes[{region.origin.maker, region.origin.line}] += region.buffer.size;
    if (sum > most_bytes) most = &region.origin, most_bytes = sum;
  }
  if (most) most_kept_[label] = *most;
}

}  // namespace holopool::sanitizer
