#include "deliveries.h"

#include "engine/erase_where.h"

namespace holopool::sanitizer {
namespace {

using DeliveryState = Delivery::State;
constexpr size_t kMostDeliveries = 256;

// Views with gaps may lie between one another, as the two halves of a stereo frame do.
bool surely_overlap(const Layout& one, const Layout& other) {
  return one.has_gaps && other.has_gaps ? one.span == other.span : one.span.overlaps(other.span);
}

bool may_be_held(const Delivery& delivery) {
  return delivery.receipt.is_a_shared_object || !delivery.receipt.of_its_tensor.expired();
}

bool may_be_in_a_tick(const Delivery& delivery, Flows& flows) {
  const uint32_t source = delivery.journey.source;
  return flows.messages_sent[source] < delivery.safe_after &&
         !flows.leads_to(delivery.receiver, source);
}

}  // namespace

void Deliveries::sent(uint32_t sender, const std::vector<Send>& sends, DeliveryState state,
                      Flows& flows) {
  const Delivery* const received = latest_taken_by(sender, sends.front().part.span);
  const bool passes_it_on = received && received->journey.source != sender;
  const Journey journey = passes_it_on ? received->journey : Journey{++journeys_, sender};
  const uint64_t safe_after = passes_it_on ? received->safe_after : flows.messages_sent[sender];
  if (!passes_it_on) forget_what_is_over(sends, flows);

  for (const auto& [part, links] : sends) {
    for (const Link& link : links) {
      const auto is_replaced = [&, &part = part](const Delivery& each) {
        return each.receiver == link.receiver && each.sender == sender &&
               each.state == DeliveryState::queued && surely_overlap(each.part, part);
      };
      if (link.is_lossy) erase_where(all_, is_replaced);
      all_.push_back({part, journey, sender, link.receiver, state, safe_after + link.overlap});
      all_.back().may_overlap = link.overlap;
    }
  }
  if (all_.size() > kMostDeliveries) all_.erase(all_.begin(), all_.end() - kMostDeliveries);
}

void Deliveries::forget_what_is_over(const std::vector<Send>& sends, Flows& flows) {
  erase_where(all_, [&](const Delivery& each) {
    const auto is_sent_again = [&](const Send& send) {
      return send.part.span.overlaps(each.part.span);
    };
    return each.state != DeliveryState::queued && !may_be_held(each) &&
           !may_be_in_a_tick(each, flows) && std::any_of(sends.begin(), sends.end(), is_sent_again);
  });
}

std::optional<Finding> Deliveries::received(uint32_t receiver, Span span, const Receipt& receipt,
                                            SafeAfter& safe_after) {
  const auto is_waiting = [&](const Delivery& each) {
    return each.receiver == receiver && each.state != DeliveryState::taken &&
           each.part.span.overlaps(span);
  };
  // The oldest, and if there is one the oldest of exactly these bytes.
  auto found = std::find_if(all_.begin(), all_.end(), [&](const Delivery& each) {
    return is_waiting(each) && each.part.span == span;
  });
  if (found == all_.end()) found = std::find_if(all_.begin(), all_.end(), is_waiting);
  if (found == all_.end()) return {};
  found->state = DeliveryState::taken;
  std::optional<Finding> proven = found->if_it_arrives;
  found->if_it_arrives.reset();
  found->receipt = receipt;
  uint64_t& latest = safe_after[found->journey.source];
  latest = std::max(latest, found->safe_after);
  // One delivery of a shared object stands for all the earlier ones of the same bytes.
  erase_where(all_, [&, taken = *found](const Delivery& each) {
    return receipt.is_a_shared_object && each.receipt.is_a_shared_object &&
           each.receiver == receiver && each.part.span == taken.part.span &&
           each.journey.number < taken.journey.number;
  });
  return proven;
}

void Deliveries::take_guesses(uint32_t receiver) {
  for (Delivery& each : all_)
    if (each.receiver == receiver && each.state == DeliveryState::guessed)
      each.state = DeliveryState::taken;
}

std::vector<Risk> Deliveries::perhaps_kept_by(uint32_t receiver) {
  std::vector<Risk> kept;
  for (Delivery& each : all_)
    if (each.receiver == receiver && each.may_overlap && may_be_held(each))
      kept.push_back({&each, {}, Finding::Reader::holds, has_its_own_tensor(each)});
  return kept;
}

void Deliveries::note_kept(uint32_t receiver, uint64_t journey, bool was_kept,
                           const SafeAfter& safe_after) {
  for (Delivery& each : all_) {
    if (each.receiver != receiver || each.journey.number != journey) continue;
    const auto latest = safe_after.find(each.journey.source);
    if (was_kept && latest != safe_after.end())
      each.safe_after = std::max(each.safe_after, latest->second);
    each.may_overlap = was_kept;  // or else there is no need to ask again
  }
}

bool Deliveries::has_its_own_tensor(const Delivery& delivery) const {
  return !delivery.receipt.is_a_shared_object && !has_sent(delivery.receiver, delivery.journey);
}

const Delivery* Deliveries::latest_taken_by(uint32_t receiver, Span overlapping) const {
  for (auto each = all_.rbegin(); each != all_.rend(); ++each)
    if (each->receiver == receiver && each->state == DeliveryState::taken &&
        each->part.span.overlaps(overlapping))
      return &*each;
  return nullptr;
}

bool Deliveries::has_sent(uint32_t sender, const Journey& journey) const {
  return std::any_of(all_.begin(), all_.end(), [&](const Delivery& each) {
    return each.sender == sender && each.journey.number == journey.number;
  });
}

bool Deliveries::was_sent_by(uint32_t label) const {
  return std::any_of(all_.begin(), all_.end(),
                     [&](const Delivery& each) { return each.sender == label; });
}

bool Deliveries::was_sent_to(uint32_t label) const {
  return std::any_of(all_.begin(), all_.end(),
                     [&](const Delivery& each) { return each.receiver == label; });
}

std::vector<Risk> Deliveries::risks_of_a_write_by(uint32_t writer, Flows& flows) {
  using Bug = Finding::Bug;
  using Reader = Finding::Reader;
  std::vector<Risk> risks;
  for (Delivery& other : all_) {
    if (other.receiver == writer) continue;
    // The writer has these bytes as their source, or as a receiver in the same journey. A view of
    // its own that lies in the gaps of the other's is not the same bytes.
    const bool is_its_source = other.journey.source == writer;
    const Delivery* const writers = latest_taken_by(writer, other.part.span);
    const bool has_received_them = writers && writers->journey.number == other.journey.number &&
                                   surely_overlap(writers->part, other.part);
    if (!is_its_source && !has_received_them) continue;

    const bool has_sent_them = is_its_source || has_sent(writer, other.journey);
    const Bug bug = has_sent_them ? Bug::write_after_send : Bug::shared_write;
    // A receiver on another branch may read at any time, even if it happened to tick first here.
    if (has_received_them && flows.are_unordered(other.receiver, writer)) {
      risks.push_back({&other, Bug::shared_write, Reader::on_another_branch, false});
      continue;
    }
    if (other.state == DeliveryState::guessed) continue;
    if (other.state == DeliveryState::queued) {
      risks.push_back({&other, bug, Reader::queued, false});
    } else if (may_be_held(other)) {
      risks.push_back({&other, bug, Reader::holds, has_its_own_tensor(other)});
    }
    if (is_its_source && other.state == DeliveryState::taken && may_be_in_a_tick(other, flows))
      risks.push_back({&other, bug, Reader::in_a_tick, false});
  }
  return risks;
}

}  // namespace holopool::sanitizer
