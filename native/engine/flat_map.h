// A hash map from integers to pointers, with open addressing. std::unordered_map divides on every
// look-up and allocates on every insert, and the hot path can afford neither.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace holopool {

// A null value marks an empty slot, so it cannot be stored.
template <typename T>
class FlatMap {
 public:
  T* find(uint64_t key) const { return slots_[position(key)].value; }

  void set(uint64_t key, T* value) {
    if (2 * (count_ + 1) > slots_.size()) grow();
    Slot& slot = slots_[position(key)];
    count_ += slot.value == nullptr;
    slot = {key, value};
  }

  void erase(uint64_t key) {
    size_t hole = position(key);
    if (!slots_[hole].value) return;
    // Close the gap, so that no probe sequence is cut short.
    for (size_t at = next(hole); slots_[at].value; at = next(at)) {
      if (((at - home(slots_[at].key)) & mask_) >= ((at - hole) & mask_)) {
        slots_[hole] = slots_[at];
        hole = at;
      }
    }
    slots_[hole] = {};
    --count_;
  }

 private:
  struct Slot {
    uint64_t key = 0;
    T* value = nullptr;
  };

  size_t home(uint64_t key) const { return (key * 0x9E3779B97F4A7C15ull) >> shift_; }
  size_t next(size_t at) const { return (at + 1) & mask_; }

  size_t position(uint64_t key) const {
    size_t at = home(key);
    while (slots_[at].value && slots_[at].key != key) at = next(at);
    return at;
  }

  [[gnu::noinline]] void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    mask_ = slots_.size() - 1;
    --shift_;
    for (const Slot& slot : old)
      if (slot.value) slots_[position(slot.key)] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(4);
  size_t mask_ = 3, count_ = 0;
  unsigned shift_ = 62;
};

}  // namespace holopool
