// The latest sizes that a subheap has carved blocks for. They tell a pipeline whose requests repeat
// from one whose requests are ever new, and the two are best served in different ways.
#pragma once

#include <algorithm>
#include <array>

namespace holopool {

class RecentSizes {
 public:
  void add(size_t size) { sizes_[next_++ % sizes_.size()] = size; }
  bool has(size_t size) const {
    return std::find(sizes_.begin(), sizes_.end(), size) != sizes_.end();
  }
  bool has_one_near(size_t size) const {
    const auto is_near = [&](size_t each) {
      return each >= size - size / 5 && each <= size + size / 4;
    };
    return std::any_of(sizes_.begin(), sizes_.end(), is_near);
  }
  // Whether this size, and the few before it, repeat an earlier part of the sequence.
  bool repeats_with(size_t size) const {
    for (size_t period = 1; period + kLeastMatch <= sizes_.size(); ++period) {
      size_t matched = size == earlier(period);
      while (matched && matched < kLeastMatch && earlier(matched) == earlier(matched + period))
        ++matched;
      if (matched == kLeastMatch) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kLeastMatch = 4;
  size_t earlier(size_t steps) const { return sizes_[(next_ - steps) % sizes_.size()]; }

  std::array<size_t, 32> sizes_{};
  size_t next_ = 0;
};

}  // namespace holopool
