// An exact set of offsets into one allocation.
//
// A copy or a fill touches one range. A kernel may touch any pattern, such as every third byte, so
// its set is a bitmap, kept only for the pages that it touched.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

namespace sim {

class ByteSet {
 public:
  ByteSet() = default;  // empty, and filled by `add`
  ByteSet(size_t begin, size_t end) : begin_(begin), end_(end) {}
  ByteSet(ByteSet&&) = default;
  ByteSet& operator=(ByteSet&&) = default;

  void add(size_t begin, size_t end) {
    begin_ = std::min(begin_, begin);
    end_ = std::max(end_, end);
    for (size_t index = begin / kPageSize; index * kPageSize < end; ++index) {
      if (index != latest_index_) latest_ = &pages_[latest_index_ = index];
      mark(*latest_, index, begin, end);
    }
  }

  bool overlaps(const ByteSet& other) const {
    if (end_ <= other.begin_ || other.end_ <= begin_) return false;
    if (is_range()) return other.is_range() || other.overlaps(*this);
    for (const auto& [index, ours] : pages_) {
      const Page theirs = other.page(index);
      for (size_t word = 0; word < ours.size(); ++word)
        if (ours[word] & theirs[word]) return true;
    }
    return false;
  }

  bool contains(const ByteSet& other) const {
    if (other.begin_ < begin_ || end_ < other.end_) return false;
    if (is_range()) return true;
    for (size_t index = other.begin_ / kPageSize; index * kPageSize < other.end_; ++index) {
      if (!other.is_range()) index = other.pages_.lower_bound(index)->first;  // skip its gaps
      const Page ours = page(index), theirs = other.page(index);
      for (size_t word = 0; word < ours.size(); ++word)
        if (theirs[word] & ~ours[word]) return false;
    }
    return true;
  }

 private:
  static constexpr size_t kPageSize = 4096;
  using Page = std::array<uint64_t, kPageSize / 64>;

  // Sets the bits of the part of the range that lies in this page.
  static void mark(Page& page, size_t index, size_t begin, size_t end) {
    end = std::min(end, (index + 1) * kPageSize);
    for (size_t at = std::max(begin, index * kPageSize), count; at < end; at += count) {
      count = std::min(end - at, 64 - at % 64);
      page[at % kPageSize / 64] |= ~uint64_t{0} >> (64 - count) << at % 64;
    }
  }

  bool is_range() const { return pages_.empty(); }

  Page page(size_t index) const {
    Page bits{};
    if (is_range()) mark(bits, index, begin_, end_);
    const auto found = pages_.find(index);
    return found == pages_.end() ? bits : found->second;
  }

  size_t begin_ = SIZE_MAX, end_ = 0;
  std::map<size_t, Page> pages_;
  size_t latest_index_ = SIZE_MAX;  // a kernel's next access is most often on the same page
  Page* latest_ = nullptr;
};

}  // namespace sim
