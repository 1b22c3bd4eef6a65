// Finds a stretch of a buffer that its operator never wrote, which therefore still holds the
// pattern. Padding between rows is never written either, and must not be reported. So only a
// stretch that stands out from the others, or that covers a whole row, counts.
#pragma once

#include <algorithm>
#include <cstring>

#include "backing.h"

namespace holopool::sanitizer {

// How a tensor lies in memory.
struct Layout {
  Span span;
  size_t row = 0;  // the stride of its rows, if it has several
  bool has_gaps = false;
  size_t crop_width = 0;  // if its only gaps lie between its rows, the bytes of each row
};

namespace detail {

constexpr size_t kProbe = 8, kFineStep = 32, kShortestStretch = 64, kCoarseProbes = 4096;

// Probes the buffer at every `step` bytes, and returns the two longest unwritten stretches that it
// finds.
inline std::pair<Span, Span> longest_two(const uint8_t* bytes, Span span, uint32_t salt,
                                         size_t step) {
  const auto is_unwritten = [&](size_t at, size_t size) {
    return !std::memcmp(bytes + at, pattern_at(span.address + at, salt), size);
  };
  Span longest, second;
  for (size_t next = 0, last = span.size - kProbe; next < span.size; next += step) {
    size_t begin = next + step >= span.size ? last : next, end = begin;
    if (!is_unwritten(begin, kProbe)) continue;
    while (begin && is_unwritten(begin - 1, 1)) --begin;
    for (size_t stride : {kPatternRun, kFineStep, size_t{1}})
      while (end + stride <= span.size && is_unwritten(end, stride)) end += stride;
    Span found{span.address + begin, end - begin};
    if (found.address != longest.address && found.size > second.size) second = found;
    if (second.size > longest.size) std::swap(longest, second);
    next = std::max(next, end / step * step);
  }
  return {longest, second};
}

}  // namespace detail

// Returns an empty span if there is no such stretch. Padding shows as many stretches alike, each
// shorter than a row.
inline Span unwritten_stretch(const uint8_t* bytes, const Layout& layout, uint32_t salt) {
  using namespace detail;
  const Span& span = layout.span;
  if (span.size < kProbe) return {};  // so few bytes may be the pattern's by chance
  const size_t coarse = std::max(kFineStep, span.size / kCoarseProbes);
  if (!longest_two(bytes, span, salt, coarse).first.size) return {};
  const auto [longest, second] = longest_two(bytes, span, salt, kFineStep);
  if (longest.size == span.size) return longest;
  const size_t period =
      std::max(longest.address, second.address) - std::min(longest.address, second.address);
  const bool repeats =
      longest.size <= second.size + kFineStep && period <= span.size / 2 + kFineStep;
  const bool stands_out = !layout.has_gaps && !repeats;
  const bool is_a_row = layout.row && longest.size >= layout.row;
  return longest.size >= kShortestStretch && (stands_out || is_a_row) ? longest : Span{};
}

}  // namespace holopool::sanitizer
