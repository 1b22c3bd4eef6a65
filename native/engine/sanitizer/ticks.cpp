// What the sanitizer does around a tick, and with the messages that pass in it.
#include "engine/pipeline/pipeline.h"
#include "sanitizer.h"

namespace holopool::sanitizer {
namespace {

constexpr int64_t kLongestLateRelease = 50 * kMillisecond;

}  // namespace

Region* Sanitizer::region_of(const BufferPart& sent) {
  Region* region = region_around(sent.layout.span.address);
  return region && region->salt == sent.salt && is_settled(*region->backing) ? region : nullptr;
}

void Sanitizer::begin_tick(Operator& op) noexcept {
  if (tick_) return;  // another app is running inside this tick
  Unblocked unblocked;
  unblocked.engage();
  auto* tick = new CheckedTick{op, {op.traits.label}};
  turns_->take(tick->turn);
  // What was dropped before this tick must be in quarantine before it runs.
  if (late_releases_under_way) interpreter.finish_late_releases(kLongestLateRelease);
  {
    Session session(*this, Session::after_the_devices);
    session.attempt([&] { quarantine_released(); });
    tick_ = tick;
    tick->settled = settled_;
    frames_[op.traits.label] = op.ticks();
    session.attempt([&] { copy_what_is_at_risk(); });
  }
  for (KeptPart& each : tick->kept) each.was_kept = ask_about(each.question) == Certainty::yes;
}

void Sanitizer::end_tick(Operator& op) noexcept {
  if (!tick_ || &tick_->op != &op) return;
  const std::unique_ptr<CheckedTick> tick(tick_);
  {
    Session session(*this, Session::after_the_devices);
    session.attempt([&] {
      compare_with_copies();
      check_sent();
      deliver();
      check_all();
    });
    note_what_is_kept();
  }
  std::vector<Finding> confirmed = confirm_suspicions();
  const Session session(*this);
  for (Finding& each : confirmed) report(std::move(each));
  turns_->give_up(tick->turn);
  tick_ = nullptr;
}

int64_t Sanitizer::while_asleep(const std::function<void()>& sleep) noexcept {
  // With a `tick_` but nothing `ticking`, it is the sanitizer's own heap that waits.
  if (!tick_ || !ticking) {
    sleep();
    return 0;
  }
  {
    Session session(*this, Session::after_the_devices);
    session.attempt([&] {
      compare_with_copies();
      check_all();
    });
    turns_->give_up(tick_->turn);
  }
  sleep();
  const int64_t woke = read_clock();
  turns_->take(tick_->turn);
  Session session(*this, Session::after_the_devices);
  session.attempt([&] {
    for (const CopiedPart& each : std::exchange(tick_->copies, {}))
      if (Region* region = region_of(each.part))
        copy_for_comparison(*region, each.part.layout.span);
  });
  return read_clock() - woke;
}

bool Sanitizer::emitted(const Layout& layout, const std::string& shape,
                        const std::optional<std::string>& port) {
  Session session(*this, port ? Session::at_once : Session::after_the_devices);
  Region* region = region_around(layout.span.address);
  if (!tick_ || !region || layout.span.end() > region->whole.end()) return region;
  if (region->origin.shape.empty() && layout.span.size == region->buffer.size)
    region->origin.shape = shape;
  touch(*region);
  if (port) {
    const uint32_t label = tick_->op.traits.label;
    tick_->emitted.push_back({{layout, region->salt}, flows_.links_of(label, *port)});
    return true;
  }
  session.attempt([&] {
    if (auto found = unwritten_in(*region, layout)) report(std::move(*found));
  });
  return true;
}

void Sanitizer::received(Span span, const std::string& shape, const Receipt& receipt) {
  Session session(*this);
  Region* region = region_around(span.address);
  if (!tick_ || !region || span.end() > region->whole.end()) return;
  if (region->origin.shape.empty() && span.size == region->buffer.size)
    region->origin.shape = shape;
  const uint32_t label = tick_->op.traits.label;
  region->receivers.insert(label);
  touch(*region);
  session.attempt([&] {
    note_arrival(*region, span, receipt);
    if (is_settled(*region->backing)) report_if_unwritten(*region);
  });
}

std::optional<Finding> Sanitizer::unwritten_in(Region& region, const Layout& layout) {
  if (region.is_huge() || !is_settled(*region.backing)) return {};
  const Span stretch = unwritten_stretch(region.backing->view(layout.span), layout, region.salt);
  if (!stretch.size) return {};
  const bool is_all = stretch.size == layout.span.size;
  Finding found = finding(is_all ? Finding::Bug::uninitialized : Finding::Bug::partly_unwritten,
                          region, stretch.address);
  found.length = stretch.size;
  found.is_certain = true;
  return found;
}

// The buffer's maker may have written it in a later tick, so it is checked again before the earlier
// finding is reported.
void Sanitizer::report_if_unwritten(Region& region) {
  const std::optional<Finding> earlier = std::exchange(region.if_sent, {});
  if (auto found = earlier ? unwritten_in(region, {region.buffer}) : std::nullopt) {
    found->culprit = earlier->culprit;
    found->frame = earlier->frame;
    report(std::move(*found));
  }
}

// Looks for unwritten bytes in what the tick sent. This is not done at the emit, since a message
// leaves only when its tick is over.
void Sanitizer::check_sent() {
  const Operator& op = tick_->op;
  for (const BufferPart& sent : tick_->emitted) {
    Region* region = region_of(sent);
    if (!region || (region->was_checked_for_unwritten && region->origin.maker != op.traits.label))
      continue;
    if (auto found = unwritten_in(*region, sent.layout)) report(std::move(*found));
  }
  for (const BufferPart& sent : tick_->emitted)
    if (Region* region = region_of(sent)) region->was_checked_for_unwritten = true;
  if (!op.computing() || op.traits.next.empty()) return;
  for (const BufferPart& made : tick_->made) {
    if (Region* region = region_of(made); region && !region->release) {
      region->if_sent = unwritten_in(*region, {region->buffer});
      region->was_checked_for_unwritten = true;
    }
  }
}

// Notes which line's buffers the operator keeps the most bytes of, so that a leak's finding can
// name that line.
void Sanitizer::note_what_is_kept() {
  const uint32_t label = tick_->op.traits.label;
  if (!tick_->op.computing()) return;
  std::map<std::pair<uint32_t, std::string_view>, size_t> bytes;
  const Origin* most = nullptr;
  size_t most_bytes = 0;
  for (const Region* region : most_recent()) {
    if (region->origin.maker != label && !region->receivers.count(label)) continue;
    const size_t sum = bytes[{region->origin.maker, region->origin.line}] += region->buffer.size;
    if (sum > most_bytes) {
      most = &region->origin;
      most_bytes = sum;
    }
  }
  if (most) most_kept_[label] = *most;
}

}  // namespace holopool::sanitizer
