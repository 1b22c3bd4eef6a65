#include "tables.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "errors.h"

namespace holopool::gxf {
namespace {

std::mutex replaced_mutex;
std::map<void*, std::string> replaced;  // by our function, the symbol that it replaced
// dladdr reads a library's whole table of symbols, and each pool would ask it about every slot.
std::map<void*, const char*> known_symbols;
std::map<void**, size_t> known_counts;

// The loader protects the whole pages of a library's RELRO segment.
bool is_read_only(uintptr_t page_end) {
  const auto search = [](dl_phdr_info* library, size_t, void* data) {
    const uintptr_t end = *static_cast<uintptr_t*>(data);
    return int(std::any_of(library->dlpi_phdr, library->dlpi_phdr + library->dlpi_phnum,
                           [&](const ElfW(Phdr) & segment) {
                             const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
                             return segment.p_type == PT_GNU_RELRO && start < end &&
                                    end <= start + segment.p_memsz;
                           }));
  };
  return dl_iterate_phdr(search, &page_end);
}

}  // namespace

void refuse(const std::string& reason) { throw Error(Fault::config, reason); }

Library::Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
  if (!handle_) refuse(path + " is not loaded");
}

void* Library::address_of(const std::string& symbol) const {
  void* address = dlsym(handle_, symbol.c_str());
  if (!address) refuse("the symbol " + symbol + " is missing");
  return address;
}

void** Library::slots(const std::string& table) const {
  return static_cast<void**>(address_of(table)) + kPrefixWords;
}

void** Library::slot(const std::string& table, const std::string& function) const {
  void **const begin = slots(table), **const end = begin + count_slots(begin);
  void* const wanted = address_of(function);
  if (std::count(begin, end, wanted) != 1) refuse(function + " is not in one virtual slot");
  return std::find(begin, end, wanted);
}

void replace_slot(void** slot, void* function, const std::string& symbol) {
  const uintptr_t size = sysconf(_SC_PAGESIZE), start = reinterpret_cast<uintptr_t>(slot) & -size;
  void* const page = reinterpret_cast<void*>(start);
  const bool read_only = is_read_only(start + size);
  if (read_only && mprotect(page, size, PROT_READ | PROT_WRITE))
    refuse(std::string("a virtual table cannot be written: ") + strerror(errno));
  const std::lock_guard guard(replaced_mutex);
  replaced.emplace(function, symbol);
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  if (read_only) mprotect(page, size, PROT_READ);
}

std::vector<std::string> replaced_functions() {
  const std::lock_guard guard(replaced_mutex);
  std::vector<std::string> names;
  for (const auto& [function, symbol] : replaced) names.push_back(demangled(symbol));
  return names;
}

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), free);
  return name ? name.get() : symbol;
}

std::string_view symbol_of(void* function) {
  {
    const std::lock_guard guard(replaced_mutex);
    if (replaced.count(function)) return replaced[function];
    if (known_symbols.count(function)) return known_symbols[function];
  }
  Dl_info info{};
  dladdr(function, &info);
  const std::lock_guard guard(replaced_mutex);
  return known_symbols[function] = info.dli_sname ? info.dli_sname : "(no symbol)";
}

size_t count_slots(void** slots) {
  if (const std::lock_guard guard(replaced_mutex); known_counts.count(slots))
    return known_counts[slots];
  Dl_info info;
  void* entry = nullptr;
  if (!dladdr1(slots, &info, &entry, RTLD_DL_SYMENT) || !entry ||
      info.dli_saddr != slots - kPrefixWords)
    refuse("a component's virtual table is not exported");
  const size_t count = static_cast<const ElfW(Sym)*>(entry)->st_size / sizeof(void*) - kPrefixWords;
  if (count > kMaxSlots) refuse("a component's virtual table is too long");
  const std::lock_guard guard(replaced_mutex);
  return known_counts[slots] = count;
}

void** slot_named(void** slots, std::string_view prefix, std::string_view suffix) {
  void** const end = slots + count_slots(slots);
  void** const slot = std::find_if(slots, end, [&](void* function) {
    const std::string_view name = symbol_of(function);
    return name.substr(0, prefix.size()) == prefix && ends_with(name, suffix);
  });
  if (slot == end)
    refuse("the method " + std::string(prefix) + std::string(suffix) + " is missing");
  return slot;
}

}  // namespace holopool::gxf
