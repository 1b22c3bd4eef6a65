#include "imports.h"

#include <link.h>

namespace holopool::gxf {
namespace {

struct ImportSearch {
  const std::set<std::string, std::less<>>& functions;
  const LibraryFilter& is_wanted;
  std::vector<Imports> found;
};

// The versions that a library needs are in a linked list for each of its dependencies.
std::string name_of_version(ElfW(Half) number, uintptr_t dependencies, const char* names) {
  constexpr ElfW(Half) kHidden = 0x8000;
  for (uintptr_t at = dependencies;;) {
    const auto& dependency = *reinterpret_cast<const ElfW(Verneed)*>(at);
    for (uintptr_t inner = at + dependency.vn_aux, left = dependency.vn_cnt; left; --left) {
      const auto& version = *reinterpret_cast<const ElfW(Vernaux)*>(inner);
      if (version.vna_other == (number & ~kHidden)) return names + version.vna_name;
      inner += version.vna_next;
    }
    if (!dependency.vn_next) return {};
    at += dependency.vn_next;
  }
}

Imports imports_of(const dl_phdr_info& library, const ImportSearch& search) {
  std::map<int64_t, uintptr_t> tags;
  for (const ElfW(Phdr)* segment = library.dlpi_phdr;
       segment < library.dlpi_phdr + library.dlpi_phnum; ++segment) {
    if (segment->p_type != PT_DYNAMIC) continue;
    const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + segment->p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) tags[entry->d_tag] = entry->d_un.d_val;
  }
  // The loader turns these offsets into addresses, except in a read-only dynamic section.
  const auto address_of = [&](int64_t tag) {
    return tags[tag] + (tags[tag] < library.dlpi_addr ? library.dlpi_addr : 0);
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address_of(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address_of(DT_STRTAB));
  const auto version_of = [&](size_t symbol) -> std::string {
    if (!tags[DT_VERSYM] || !tags[DT_VERNEED]) return {};
    const ElfW(Half) number = reinterpret_cast<const ElfW(Half)*>(address_of(DT_VERSYM))[symbol];
    return name_of_version(number, address_of(DT_VERNEED), names);
  };
  Imports imports{library.dlpi_name, {}};
  const auto scan = [&](int64_t table, size_t first, size_t bytes) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(address_of(table));
    for (size_t at = first; at < bytes / sizeof *relocations; ++at) {
      const size_t index = ELF64_R_SYM(relocations[at].r_info);
      const char* const name = names + symbols[index].st_name;
      if (symbols[index].st_shndx != SHN_UNDEF || !search.functions.count(name)) continue;
      auto* const slot = reinterpret_cast<void**>(library.dlpi_addr + relocations[at].r_offset);
      imports.entries.emplace(name, Import{slot, version_of(index)});
    }
  };
  scan(DT_RELA, tags[DT_RELACOUNT], tags[DT_RELASZ]);
  scan(DT_JMPREL, 0, tags[DT_PLTRELSZ]);
  return imports;
}

}  // namespace

std::vector<Imports> find_imports(const std::set<std::string, std::less<>>& functions,
                                  const LibraryFilter& is_wanted) {
  ImportSearch search{functions, is_wanted, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& search = *static_cast<ImportSearch*>(data);
        if (search.is_wanted(library->dlpi_addr, library->dlpi_name))
          search.found.push_back(imports_of(*library, search));
        return 0;
      },
      &search);
  return search.found;
}

}  // namespace holopool::gxf
