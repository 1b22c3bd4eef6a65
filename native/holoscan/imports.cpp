#include "imports.h"

#include <link.h>

namespace holopool::gxf {
namespace {

struct ImportSearch {
  const std::set<std::string, std::less<>>& functions;
  const LibraryFilter& is_wanted;
  std::vector<Imports> found;
};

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
  Imports imports{library.dlpi_name, {}};
  const auto scan = [&](int64_t table, size_t first, size_t bytes) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(address_of(table));
    for (size_t at = first; at < bytes / sizeof *relocations; ++at) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocations[at].r_info)];
      const char* const name = names + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF && search.functions.count(name))
        imports.entries[name] =
            reinterpret_cast<void**>(library.dlpi_addr + relocations[at].r_offset);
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
