// Finds writes to a buffer that another operator can still read. Before a tick it copies the parts
// that a write would put at risk, and afterwards it compares them. deliveries.h says which those
// are.
#include "engine/pipeline/pipeline.h"
#include "sanitizer.h"

namespace holopool::sanitizer {
namespace {

// The most bytes that a tick compares with a copy, apart from the buffers that it is seen to
// receive. The smaller limit is for buffers that a Python operator only may have kept.
constexpr size_t kMostCopied = 64 << 20, kMostCopiedIfKept = 8 << 20;

std::optional<size_t> first_change(const uint8_t* before, const uint8_t* now, size_t size) {
  if (!std::memcmp(now, before, size)) return {};
  return std::mismatch(now, now + size, before).first - now;
}

// Leaves out a view's gaps, where its sender may be filling another view. Unless the view is a
// crop, only its first and last bytes are known to be its own.
std::optional<size_t> first_change_in(const Layout& view, const uint8_t* before,
                                      const uint8_t* now) {
  const size_t size = view.span.size;
  for (size_t row = 0; view.crop_width && row + view.crop_width <= size; row += view.row)
    if (const auto at = first_change(before + row, now + row, view.crop_width)) return row + *at;
  const bool ends_are_intact = before[0] == now[0] && before[size - 1] == now[size - 1];
  return view.has_gaps && ends_are_intact ? std::nullopt : first_change(before, now, size);
}

}  // namespace

void Sanitizer::set_outputs(uint32_t label, std::vector<Output> outputs) {
  const Session session(*this);
  flows_.set_outputs(label, std::move(outputs));
}

void Sanitizer::passed_in_cpp(const std::vector<Span>& candidates, uintptr_t transmitter) {
  if (!tick_) return;
  Session session(*this);
  for (const Span& span : candidates) {
    Region* const region = region_around(span.address);
    if (!region || !span.size || span.size > region->whole.end() - span.address) continue;
    touch(*region);
    if (!transmitter) return session.attempt([&] { note_arrival(*region, span, {}); });
    const uint32_t label = tick_->op.traits.label;
    return tick_->published.push_back(
        {{{span}, region->salt}, flows_.links_of(label, transmitter)});
  }
}

void Sanitizer::note_arrival(Region& region, Span span, const Receipt& receipt) {
  const uint32_t label = tick_->op.traits.label;
  if (auto proven = region.deliveries.received(label, span, receipt, tick_->safe_after))
    report(std::move(*proven));
  settled_ = tick_->settled;  // the buffer was sent before this tick began
  if (!is_settled(*region.backing)) return;
  for (const Risk& risk : region.deliveries.risks_of_a_write_by(label, flows_))
    if (risk.delivery->part.span.overlaps(span))
      copy_for_comparison(region, risk.delivery->part.span);
}

void Sanitizer::deliver() {
  const OperatorTraits& traits = tick_->op.traits;
  const std::vector<SentPart>& sent = traits.in_python ? tick_->emitted : tick_->published;
  flows_.messages_sent[traits.label] += std::max<size_t>(1, sent.size());
  for (const KeptPart& each : tick_->kept)
    if (Region* region = region_of(each.part))
      region->deliveries.note_kept(traits.label, each.journey, each.was_kept, tick_->safe_after);
  if (traits.sends_early()) return;  // with dynamic flows a message need not go to all receivers
  std::map<Region*, std::vector<Deliveries::Send>> sends;
  for (const SentPart& each : sent)
    if (Region* region = region_of(each)) sends[region].push_back({each.layout, each.links});
  for (const auto& [region, parts] : sends)
    region->deliveries.sent(traits.label, parts, Delivery::State::queued, flows_);
  if (sent.empty() && tick_->op.computing()) guess_deliveries();
}

// A C++ operator may send its buffer in a type of its own, where we do not see it. A receiver is
// taken to share that buffer only if all its links from the operator are shared.
void Sanitizer::guess_deliveries() {
  const uint32_t label = tick_->op.traits.label;
  std::map<uint32_t, bool> always_shares;
  for (const Output& output : flows_.outputs_of(label))
    for (const Link& link : output.links)
      always_shares.emplace(link.receiver, true).first->second &= output.links.size() > 1;
  std::vector<Link> links;
  for (const auto& [receiver, shares] : always_shares)
    if (shares) links.push_back({receiver, 0, false});
  for (const BufferPart& made : tick_->made)
    if (Region* region = region_of(made); region && !region->release)
      region->deliveries.sent(label, {{{region->buffer}, links}}, Delivery::State::guessed, flows_);
}

void Sanitizer::copy_for_comparison(Region& region, Span span) {
  if (region.is_huge()) return;
  for (const CopiedPart& each : tick_->copies)
    if (each.part.salt == region.salt && each.part.layout.span.address <= span.address &&
        span.end() <= each.part.layout.span.end())
      return;
  const uint8_t* bytes = region.backing->view(span);
  tick_->copies.push_back({{{span}, region.salt}, {bytes, bytes + span.size}});
}

// At the start of a tick, copies what the operator has sent or kept, and for a C++ operator what it
// may be about to receive unseen.
void Sanitizer::copy_what_is_at_risk() {
  const OperatorTraits& traits = tick_->op.traits;
  if (!tick_->op.computing()) return;
  std::vector<Region*> regions;
  for (Region* region : most_recent()) {
    if (region->release || !is_settled(*region->backing)) continue;
    if (traits.in_python && region->deliveries.was_sent_again()) list_what_may_be_kept(*region);
    if (!traits.in_python) region->deliveries.take_guesses(traits.label);
    if (region->deliveries.was_sent_by(traits.label) ||
        region->deliveries.was_sent_to(traits.label))
      regions.push_back(region);
  }
  // In a ring of buffers, the next to be refilled is the one that has been left alone for longest.
  const auto end_of_the_ring = std::stable_partition(
      regions.begin(), regions.end(), [](Region* it) { return it->deliveries.was_sent_again(); });
  std::reverse(regions.begin(), end_of_the_ring);

  size_t copied = 0;
  for (Region* region : regions) {
    const bool is_likely = !traits.in_python || region->deliveries.was_sent_again();
    for (const Risk& risk : region->deliveries.risks_of_a_write_by(traits.label, flows_)) {
      const Span span = risk.delivery->part.span;
      if (copied && copied + span.size > (is_likely ? kMostCopied : kMostCopiedIfKept)) continue;
      const size_t copies = tick_->copies.size();
      copy_for_comparison(*region, span);
      copied += span.size * (tick_->copies.size() - copies);
    }
  }
}

void Sanitizer::list_what_may_be_kept(Region& region) {
  const uint32_t label = tick_->op.traits.label;
  for (const Risk& risk : region.deliveries.perhaps_kept_by(label)) {
    const Delivery& delivery = *risk.delivery;
    Suspicion question{{}, delivery.part.span, delivery.part.span, risk.has_its_own_tensor};
    question.finding.culprit = delivery.journey.source;
    question.finding.reader = label;
    question.finding.why = risk.why;
    tick_->kept.push_back({{delivery.part, region.salt}, delivery.journey.number, question});
  }
}

void Sanitizer::compare_with_copies() {
  for (auto& [part, before] : tick_->copies)
    if (Region* region = region_of(part)) compare(*region, part.layout.span, before);
}

void Sanitizer::compare(Region& region, Span span, std::vector<uint8_t>& before) {
  const uint8_t* now = region.backing->view(span);
  if (!std::memcmp(now, before.data(), span.size)) return;
  const uint32_t writer = tick_->op.traits.label;
  for (const Risk& risk : region.deliveries.risks_of_a_write_by(writer, flows_)) {
    Delivery& delivery = *risk.delivery;
    const Span part = delivery.part.span;
    if (part.address < span.address || part.end() > span.end()) continue;  // it has another copy
    const size_t skipped = part.address - span.address;
    const auto at = delivery.journey.source == writer
                        ? first_change_in(delivery.part, &before[skipped], now + skipped)
                        : first_change(&before[skipped], now + skipped, part.size);
    if (!at) continue;
    size_t end = part.size;
    while (end > *at + 1 && before[skipped + end - 1] == now[skipped + end - 1]) --end;
    const Span changed{part.address + *at, end - *at};
    Finding found = finding(risk.bug, region, part.address + *at);
    found.reader = delivery.receiver;
    found.why = risk.why;
    found.write = uint64_t(region.salt) << 32 | uint32_t(tick_->op.tick_began());
    if (risk.why == Finding::Reader::on_another_branch)
      report(std::move(found));
    else if (risk.why != Finding::Reader::queued)
      tick_->suspicions.push_back({std::move(found), part, changed, risk.has_its_own_tensor});
    else if (!delivery.if_it_arrives)
      delivery.if_it_arrives = std::move(found);
  }
  before.assign(now, now + span.size);  // so that the write is reported once
}

// Only Python can tell whether its operators still refer to a buffer. It is asked with no lock.
std::vector<Finding> Sanitizer::confirm_suspicions() {
  std::vector<Finding> confirmed;
  for (Suspicion& suspicion : tick_->suspicions) {
    const Certainty certainty = ask_about(suspicion);
    suspicion.finding.is_proven = certainty == Certainty::yes;
    if (certainty != Certainty::no) confirmed.push_back(std::move(suspicion.finding));
  }
  // One write is reported once, so its best evidence goes first.
  std::stable_partition(confirmed.begin(), confirmed.end(),
                        [](const Finding& each) { return each.why == Finding::Reader::holds; });
  return confirmed;
}

}  // namespace holopool::sanitizer
