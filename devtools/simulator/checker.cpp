#include "checker.h"

namespace sim {
namespace {

// A host access is over at once, so all that is queued after it is ordered after it.
bool precedes(const Step& first, const Step& second) {
  return first.order <= second.order && (!first.stream || second.clock.covers(first.point));
}

bool conflict(Use first, Use second) { return first != second || first == Use::write; }

// Whatever races with the earlier access would race with the later one too.
bool supersedes(const Access& later, const Access& earlier) {
  return later.step->stream && precedes(*earlier.step, *later.step) &&
         (later.use == Use::write || later.use == earlier.use) &&
         later.bytes.contains(earlier.bytes);
}

std::string describe(const Access& access) {
  const Step& step = *access.step;
  const std::string by = !step.stream               ? "the host"
                         : step.is_on_legacy_stream ? "the legacy stream"
                                                    : "stream " + std::to_string(step.stream);
  return std::string(access.use == Use::read ? "a read" : "a write") + " by " + by + " (" +
         step.name + ")";
}

}  // namespace

std::vector<std::string> Checker::check(std::vector<Access>& history, Access access,
                                        const Clock& host) {
  std::vector<std::string> races;
  for (const Access& other : history) {
    const bool is_later = access.step->order > other.step->order;
    const Access &first = is_later ? other : access, &second = is_later ? access : other;
    if (conflict(first.use, second.use) && !precedes(*first.step, *second.step) &&
        first.bytes.overlaps(second.bytes))
      races.push_back("unordered access: " + describe(second) + " races with " + describe(first));
  }

  const auto can_forget = [&](const Access& other) {
    const Step& step = *other.step;
    const bool is_past = !step.stream || host.covers(step.point) || supersedes(access, other);
    return is_past && !could_race_with_a_queued_kernel(step);
  };
  history.erase(std::remove_if(history.begin(), history.end(), can_forget), history.end());
  history.push_back(std::move(access));
  return races;
}

bool Checker::could_race_with_a_queued_kernel(const Step& step) const {
  for (const auto& [slot, kernels] : queued_kernels_) {
    // On one stream, the kernels that precede the step come first, and those that follow it last.
    const auto next = std::partition_point(kernels.begin(), kernels.end(),
                                           [&](const auto& each) { return precedes(*each, step); });
    if (next != kernels.end() && !precedes(step, **next)) return true;
  }
  return false;
}

void Checker::kernel_was_queued(std::shared_ptr<const Step> kernel) {
  queued_kernels_[kernel->point.slot].push_back(kernel);
}

void Checker::kernel_has_run(const Step& kernel) {
  auto& kernels = queued_kernels_.at(kernel.point.slot);
  kernels.pop_front();
  if (kernels.empty()) queued_kernels_.erase(kernel.point.slot);
}

bool Checker::has_kernel_queued_before(uint64_t order) const {
  return std::any_of(queued_kernels_.begin(), queued_kernels_.end(),
                     [&](const auto& each) { return each.second.front()->order < order; });
}

std::vector<Point> Checker::queued_kernels() const {
  std::vector<Point> points;
  for (const auto& [slot, kernels] : queued_kernels_) points.push_back(kernels.back()->point);
  return points;
}

}  // namespace sim
