// Holoscan's functions and virtual tables, found by their exported symbols, since its wheel ships
// no headers. Whatever is not as expected throws an Error.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

namespace holopool::gxf {

enum Result : int32_t { kSuccess = 0, kFailure = 1, kArgumentInvalid = 9 };

[[noreturn]] void refuse(const std::string& reason);

template <typename Function>
void* erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

// A library that is loaded already.
class Library {
 public:
  explicit Library(const std::string& path);
  template <typename Function>
  void find(Function*& function, const std::string& symbol) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }
  // The slot of a class's own table that holds a function. Both are given as symbols.
  void** slot(const std::string& table, const std::string& function) const;
  void** slots(const std::string& table) const;

 private:
  void* address_of(const std::string& symbol) const;
  void* handle_;
};

// Changes a class's own table, for good, and so every object of that class.
void replace_slot(void** slot, void* function);
// What a function took the place of, or else that function.
void* as_stock(void* function);

inline void**& slots_of(void* object) { return *static_cast<void***>(object); }

constexpr size_t kPrefixWords = 2, kMaxSlots = 62;  // the Itanium ABI puts two words before slot 0
size_t count_slots(void** slots);

// A virtual table for one object, which leads back to our data on it.
template <typename Data>
struct OwnTable {
  explicit OwnTable(void** original) : count(count_slots(original)) {
    std::copy(original - kPrefixWords, original, prefix);
    std::copy(original, original + count, slots);
  }
  static OwnTable& of(void* object) {
    return *reinterpret_cast<OwnTable*>(reinterpret_cast<char*>(slots_of(object)) -
                                        offsetof(OwnTable, slots));
  }

  Data* data = nullptr;
  size_t count;
  void* prefix[kPrefixWords];
  void* slots[kMaxSlots];
};

}  // namespace holopool::gxf
