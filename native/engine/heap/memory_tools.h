// Tells AddressSanitizer and Valgrind which system memory may be touched. To those tools a slab is
// one allocation, so they would miss a write past a block, or to a block that was freed.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace holopool::memory_tools {
namespace detail {

// Valgrind's client requests. On a real CPU the rotations cancel out, and the answer is 0.
enum ClientRequest : uintptr_t {
  kIsRunning = 0x1001,
  kNoAccess = 0x4d430000,
  kUndefined,
  kDefined
};
inline uintptr_t ask_valgrind(ClientRequest request, uintptr_t address = 0, size_t size = 0) {
  [[maybe_unused]] volatile uintptr_t arguments[6] = {request, address, size};
  uintptr_t answer = 0;
#if defined(__x86_64__)
  asm volatile(
      "rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
      : "+d"(answer)
      : "a"(arguments)
      : "cc", "memory");
#elif defined(__aarch64__)
  register uintptr_t result asm("x3") = 0;
  register volatile uintptr_t* given asm("x4") = arguments;
  asm volatile(
      "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
      : "+r"(result)
      : "r"(given)
      : "cc", "memory");
  answer = result;
#endif
  return answer;
}

using PoisonFunction = void (*)(uintptr_t address, size_t size);
inline const auto poison =
    reinterpret_cast<PoisonFunction>(dlsym(RTLD_DEFAULT, "__asan_poison_memory_region"));
inline const auto unpoison =
    reinterpret_cast<PoisonFunction>(dlsym(RTLD_DEFAULT, "__asan_unpoison_memory_region"));

}  // namespace detail

inline const bool present = detail::poison || detail::ask_valgrind(detail::kIsRunning);

[[gnu::noinline]] inline void forbid(uintptr_t address, size_t size) {
  if (detail::poison) detail::poison(address, size);
  detail::ask_valgrind(detail::kNoAccess, address, size);
}

[[gnu::noinline]] inline void allow(uintptr_t address, size_t size, bool as_written) {
  if (detail::unpoison) detail::unpoison(address, size);
  detail::ask_valgrind(as_written ? detail::kDefined : detail::kUndefined, address, size);
}

}  // namespace holopool::memory_tools
