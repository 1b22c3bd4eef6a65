// Holoscan's functions and virtual tables, found by their exported symbols, since its wheel ships
// no headers. Whatever is not as expected throws an Error.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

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

// Changes an entry of a virtual table or an import table, for good. `symbol` names the function
// that was there. holopool/_supervisor/patches.py must declare it.
void replace_slot(void** slot, void* function, const std::string& symbol);
// The demangled names of all that `replace_slot` has replaced.
std::vector<std::string> replaced_functions();
// The mangled name of a function in a table. For one of ours, that of the function that it
// replaced.
std::string_view symbol_of(void* function);
std::string demangled(const std::string& symbol);

inline bool ends_with(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

inline void**& slots_of(void* object) { return *static_cast<void***>(object); }

constexpr size_t kPrefixWords = 2, kMaxSlots = 62;  // the Itanium ABI puts two words before slot 0
size_t count_slots(void** slots);
// The slot of a class's table whose function has a mangled name that begins and ends so.
void** slot_named(void** slots, std::string_view prefix, std::string_view suffix);
// In the Itanium ABI, the word before a virtual table's first slot is the class's type_info.
inline const std::type_info* type_of(const void* object) {
  return static_cast<const std::type_info*>(slots_of(const_cast<void*>(object))[-1]);
}

// A virtual table for one object, from which our methods find our data about that object.
template <typename Data>
struct PerObjectVtable {
  explicit PerObjectVtable(void** original) : count(count_slots(original)) {
    std::copy(original - kPrefixWords, original, prefix);
    std::copy(original, original + count, slots);
  }
  static PerObjectVtable& of(void* object) {
    return *reinterpret_cast<PerObjectVtable*>(reinterpret_cast<char*>(slots_of(object)) -
                                               offsetof(PerObjectVtable, slots));
  }

  Data* data = nullptr;
  size_t count;
  void* prefix[kPrefixWords];
  void* slots[kMaxSlots];
};

}  // namespace holopool::gxf
