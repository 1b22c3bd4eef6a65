// Finds writes to a buffer that several operators share. It notes where each buffer was sent,
// copies the shared ones before a receiver's tick, and compares them afterwards.
#include "engine/erase_where.h"
#include "engine/pipeline/pipeline.h"
#include "sanitizer.h"

namespace holopool::sanitizer {
namespace {

// The most bytes that a tick compares with a copy, apart from the buffers that it is seen to
// receive.
constexpr size_t kMostCopiedInCpp = 64 << 20, kMostCopiedInPython = 8 << 20;
constexpr size_t kMostDeliveries = 256;

// Views with gaps may lie between one another, as the two halves of a stereo frame do.
bool surely_overlap(const Layout& one, const Layout& other) {
  return one.has_gaps && other.has_gaps ? one.span == other.span : one.span.overlaps(other.span);
}

}  // namespace

void Sanitizer::set_outputs(uint32_t label, Outputs outputs) {
  const Session session(*this);
  for (auto& [port, receivers] : outputs_[label]) receivers.clear();  // a tick may point to them
  for (auto& [port, receivers] : outputs) outputs_[label][port] = std::move(receivers);
  downstream_.clear();
}

void Sanitizer::deliver() {
  const OperatorTraits& traits = tick_->op.traits;
  for (const BufferPart& sent : tick_->emitted) {
    Region* const region = region_of(sent);
    if (!region) continue;
    auto& all = region->deliveries;
    // A source that sends its buffer again starts afresh.
    const auto is_over = [&](const Delivery& each) {
      return each.part.span.overlaps(sent.layout.span);
    };
    if (!region->receivers.count(traits.label) || all.size() > kMostDeliveries)
      erase_where(all, is_over);
  }
  if (traits.sends_early()) return;  // with dynamic flows a message need not go to all of them
  for (const BufferPart& sent : tick_->emitted)
    if (Region* region = region_of(sent))
      for (uint32_t receiver : *sent.receivers)
        if (region->deliveries.size() <= kMostDeliveries)
          region->deliveries.push_back({sent.layout, receiver, sent.receivers->size() > 1});
}

// We do not see which output a C++ operator's buffer went to. So a receiver is taken to share the
// buffer only if all its links from that operator are shared.
void Sanitizer::deliver_from_cpp(Region& region) {
  if (tick_->op.traits.sends_early()) return;
  std::map<uint32_t, bool> always_shares;
  for (const auto& [port, receivers] : outputs_[tick_->op.traits.label])
    for (uint32_t each : receivers)
      always_shares.emplace(each, true).first->second &= receivers.size() > 1;
  for (const auto& [receiver, shares] : always_shares)
    if (shares) region.deliveries.push_back({{region.buffer}, receiver, true});
}

bool Sanitizer::leads_to(uint32_t from, uint32_t to) {
  const auto [known, is_new] = downstream_.try_emplace(from);
  for (std::vector<uint32_t> next(is_new, from); !next.empty();) {
    const Outputs& outputs = outputs_[next.back()];
    next.pop_back();
    for (const auto& [port, receivers] : outputs)
      for (uint32_t each : receivers)
        if (known->second.insert(each).second) next.push_back(each);
  }
  return known->second.count(to);
}

// A buffer that was passed on, or sent from two outputs, is shared only with an operator on another
// branch. So the join of a diamond may work in place.
bool Sanitizer::is_shared(const Region& region, const Delivery& mine) {
  bool shared = mine.went_to_several;
  for (const Delivery& other : region.deliveries) {
    if (other.receiver != mine.receiver)
      shared |= surely_overlap(mine.part, other.part) && !leads_to(other.receiver, mine.receiver) &&
                !leads_to(mine.receiver, other.receiver);
    else if (!other.went_to_several && other.part.span.overlaps(mine.part.span) &&
             !surely_overlap(mine.part, other.part))
      return false;  // it may write to a view of its own, in the gaps of this one
  }
  return shared;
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

// Copies the shared buffers that the tick could write. For a C++ operator, those are all that it
// may receive. For a Python operator, they are those that it has kept from earlier ticks.
void Sanitizer::copy_what_is_shared() {
  const OperatorTraits& traits = tick_->op.traits;
  size_t room = traits.in_python ? kMostCopiedInPython : kMostCopiedInCpp;
  for (Region* region : most_recent()) {
    if (region->release || !is_settled(*region->backing)) continue;
    if (traits.in_python && !region->receivers.count(traits.label)) continue;
    for (const Delivery& each : region->deliveries) {
      const bool fits = each.part.span.size <= room || (!traits.in_python && tick_->copies.empty());
      if (each.receiver != traits.label || !fits || !is_shared(*region, each)) continue;
      room -= std::min(room, each.part.span.size);
      copy_for_comparison(*region, each.part.span);
    }
  }
}

void Sanitizer::compare_with_copies() {
  for (auto& [part, before] : tick_->copies)
    if (Region* region = region_of(part)) compare(*region, part.layout.span, before);
}

void Sanitizer::compare(Region& region, Span span, std::vector<uint8_t>& before) {
  const uint8_t* now = region.backing->view(span);
  if (!std::memcmp(now, before.data(), span.size)) return;
  const size_t at = std::mismatch(now, now + span.size, before.data()).first - now;
  report(finding(Finding::Bug::shared_write, region, span.address + at));
  before.assign(now, now + span.size);  // so that the write is reported once
}

}  // namespace holopool::sanitizer
