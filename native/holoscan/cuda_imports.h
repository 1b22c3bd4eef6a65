// Sees the calls that C++ libraries make to a shared CUDA runtime, by replacing entries in their
// import tables. A library that has its own copy of the runtime has no such entries.
//
// We export no CUDA symbol. A process can have CUDA 12's runtime beside CUDA 13's, and a profiler
// in front of either, so each entry must go on to the very function that it had. A plain function
// pointer carries no data, so each hook is compiled several times, once for each such function.
#pragma once

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "tables.h"

namespace holopool::gxf {

// Where a hooked entry led.
struct Original {
  template <typename... Arguments>
  int operator()(Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }
  void* function = nullptr;
  int (*get_device)(int*) = nullptr;  // of the same runtime
  const void* caller = nullptr;       // an address in the library that made this call
};

// A library whose import table is about to be patched.
struct Importer {
  bool is_pytorch, is_cupy, is_holoscan;
  bool uses_our_runtime;
};

struct CudaHook {
  const char* function;
  bool (*applies_to)(const Importer&);
  // Returns our function for an entry that leads there, or null if we have none left. It returns
  // `original.function` itself if that is ours already.
  void* (*replacement_for)(const Original& original);
};

template <auto handler>
class Hook;
template <typename... Arguments, int (*handler)(const Original&, Arguments...)>
class Hook<handler> {
 public:
  static void* replacement_for(const Original& original) {
    static const auto entries = list_entries(std::make_index_sequence<kMostOriginals>());
    for (size_t index = 0; index < kMostOriginals; ++index) {
      if (entries[index] == original.function) return original.function;
      if (!originals_[index].function) originals_[index] = original;
      if (originals_[index].function == original.function) return entries[index];
    }
    return nullptr;
  }

 private:
  static constexpr size_t kMostOriginals = 6;
  template <size_t index>
  static int entry(Arguments... arguments) {
    Original original = originals_[index];
    original.caller = __builtin_return_address(0);
    return handler(original, arguments...);
  }
  template <size_t... indexes>
  static std::array<void*, kMostOriginals> list_entries(std::index_sequence<indexes...>) {
    return {erased(entry<indexes>)...};
  }
  static inline std::array<Original, kMostOriginals> originals_{};
};

template <auto handler>
CudaHook hook(const char* function, bool (*applies_to)(const Importer&)) {
  return {function, applies_to, Hook<handler>::replacement_for};
}

std::vector<CudaHook> stream_hooks();  // in cpp_streams.cpp
std::vector<CudaHook> memory_hooks();  // in direct_memory.cpp

// Patches the libraries that have been loaded since the last call. It does nothing until Python has
// chosen the hooks. Any thread may call it.
void patch_new_libraries() noexcept;

}  // namespace holopool::gxf
