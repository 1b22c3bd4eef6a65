// Sends the calls of a statically linked CUDA runtime to the simulator.
//
// The wheels of CuPy and of Holoscan's Python modules each carry a stripped copy of the runtime,
// which no preloaded library can replace. But each of its functions gives its own name to the
// profiling hooks. So a function is found by the instruction that loads that name, and its first
// bytes are overwritten with a jump. The library's own code then runs unchanged, and gives just the
// ordering that it gives on a GPU.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

#include <cstring>

#include "call.h"

using namespace sim;

namespace {

struct Segment {
  char *begin, *end;
  bool is_code;
};

std::vector<Segment> segments_of(const char* path) {
  struct Search {
    const char* path;
    std::vector<Segment> segments;
  } search{path, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        if (strcmp(library->dlpi_name, search.path)) return 0;
        for (int index = 0; index < library->dlpi_phnum; ++index) {
          const auto& header = library->dlpi_phdr[index];
          char* begin = reinterpret_cast<char*>(library->dlpi_addr + header.p_vaddr);
          if (header.p_type == PT_LOAD)
            search.segments.push_back(
                {begin, begin + header.p_filesz, bool(header.p_flags & PF_X)});
        }
        return 1;
      },
      &search);
  return search.segments;
}

#if defined(__x86_64__)

// Calls `found(instruction, address, is_indirect)` for each `lea` of an address relative to the
// instruction, and for each `movq` or `movhps` from one. Some builds keep a pointer to a name
// there.
template <typename Found>
void find_address_loads(Segment code, Found found) {
  for (char* at = code.begin + 1; code.end - at > 6; ++at) {
    if ((at[1] & 0xC7) != 0x05) continue;
    const bool is_lea = at[0] == '\x8D' && (at[-1] & 0xFB) == 0x48;
    const bool is_move = at[-1] == 0x0F && (at[0] == 0x7E || at[0] == 0x16);
    int32_t offset;
    memcpy(&offset, at + 2, sizeof offset);
    if (is_lea || is_move) found(at, at + 6 + offset, is_move);
  }
}

std::string jump_to(void* target) {  // jmp [rip], and then the address
  return std::string("\xFF\x25\0\0\0\0", 6).append(reinterpret_cast<char*>(&target), 8);
}

#else  // aarch64

// Calls `found(instruction, address, false)` for each `add` to a register that an `adrp` has set.
template <typename Found>
void find_address_loads(Segment code, Found found) {
  uintptr_t pages[32] = {};
  for (char* at = code.begin; code.end - at >= 4; at += 4) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    if ((word & 0x9F000000) == 0x90000000) {
      const int64_t count = int32_t((word >> 5 << 2 | (word >> 29 & 3)) << 11) >> 11;
      pages[word & 31] = (uintptr_t(at) & ~uintptr_t{4095}) + count * 4096;
    } else if ((word & 0xFFC00000) == 0x91000000 && pages[word >> 5 & 31]) {
      found(at, reinterpret_cast<char*>(pages[word >> 5 & 31] + (word >> 10 & 4095)), false);
      pages[word & 31] = 0;
    } else if (word == 0xD65F03C0) {  // ret
      std::fill_n(pages, 32, 0);
    }
  }
}

std::string jump_to(void* target) {  // ldr x16, 8; br x16; and then the address
  return std::string("\x50\0\0\x58\0\x02\x1F\xD6", 8).append(reinterpret_cast<char*>(&target), 8);
}

#endif

// By name, the functions of the library that load that name and no other like it.
std::multimap<std::string, char*> runtime_functions(const char* path) {
  const std::vector<Segment> segments = segments_of(path);
  if (segments.empty()) return {};
  // A runtime loads the driver, so a library that does not import dlopen need not be searched.
  const auto [start, end, is_code] = segments.at(0);
  if (!memmem(start, end - start, "dlopen", sizeof "dlopen")) return {};
  std::map<char*, std::set<std::string>> names;
  bool loads_the_driver = false;
  const auto readable_from = [&](const char* address) -> size_t {
    for (const Segment& segment : segments)
      if (segment.begin <= address && address < segment.end) return segment.end - address;
    return 0;
  };
  const auto look_at = [&](char* instruction, const char* address, bool is_indirect) {
    if (is_indirect && readable_from(address) < sizeof address) return;
    if (is_indirect) memcpy(&address, address, sizeof address);
    const size_t longest = std::min<size_t>(99, readable_from(address));
    if (!longest) return;
    const std::string_view text(address, strnlen(address, longest));
    loads_the_driver |= text == "libcuda.so.1";
    const auto is_in_a_name = [](char each) { return isalnum(each) || each == '_'; };
    if (text.size() > 4 && text.substr(0, 4) == "cuda" && isupper(text[4]) &&
        std::all_of(text.begin(), text.end(), is_in_a_name))
      names[static_cast<char*>(_Unwind_FindEnclosingFunction(instruction))].emplace(text);
  };
  for (const Segment& segment : segments)
    if (segment.is_code) find_address_loads(segment, look_at);

  std::multimap<std::string, char*> functions;
  for (const auto& [function, loaded] : names)
    if (loads_the_driver && function && loaded.size() == 1)
      functions.emplace(*loaded.begin(), function);
  return functions;
}

bool overwrite(char* code, const std::string& bytes) {
  char* page = code - uintptr_t(code) % getpagesize();
  const size_t length = code + bytes.size() - page;
  if (mprotect(page, length, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  memcpy(code, bytes.data(), bytes.size());
  __builtin___clear_cache(code, code + bytes.size());
  return !mprotect(page, length, PROT_READ | PROT_EXEC);
}

int not_supported() { return last_error = kNotSupported; }

void* simulated(const std::string& name) {
  static void* const self =
      dlopen(CUDA_MAJOR >= 13 ? "libcudart.so.13" : "libcudart.so.12", RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(self, name.c_str());
  return function ? function : reinterpret_cast<void*>(not_supported);
}

}  // namespace

// Where the loaded library at `path` has this function of the runtime, or null.
SIM_API void* simFindStaticFunction(const char* path, const char* name) {
  const auto functions = runtime_functions(path);
  return functions.count(name) == 1 ? functions.find(name)->second : nullptr;
}

// Returns null, or the name of a function that could not be redirected.
SIM_API const char* simRedirectStaticRuntime(const char* path) {
  static thread_local std::string failed;
  const auto functions = runtime_functions(path);
  for (const auto& [name, function] : functions) {
    if (name == "cudaCreateChannelDesc") continue;  // it needs no GPU, and returns no status
    if (functions.count(name) > 1 || !overwrite(function, jump_to(simulated(name))))
      return (failed = name).c_str();
  }
  return nullptr;
}
