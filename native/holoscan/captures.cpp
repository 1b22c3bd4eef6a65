// Reports the graph captures of C++ libraries, such as InferenceOp's, by replacing two entries in
// their import tables. A library that has its own copy of the CUDA runtime has no such entries.
#include "cuda/captures.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <set>

#include "engine/ordering/reported_capture.h"
#include "python/interpreter.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

int begin_capture(void* stream, int mode) {
  {
    Unblocked unblocked;
    unblocked.engage();
    cuda::report_capture(stream);
  }
  const int status = cuda::api.StreamBeginCapture(stream, mode);
  cuda::report_capture_begun();
  if (status != cuda::kSuccess) cuda::report_capture_ended(stream);
  catch_up_after_capture();  // if the stream is non-blocking, fences need wait no longer
  return status;
}

int end_capture(void* stream, void** graph) {
  const int status = cuda::api.StreamEndCapture(stream, graph);
  cuda::report_capture_ended(stream);
  catch_up_after_capture();
  return status;
}

struct Imports {
  std::string library;
  void **begin_capture = nullptr, **end_capture = nullptr;
};

Imports imports_of(const dl_phdr_info& library) {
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
  Imports imports{library.dlpi_name};
  const auto search = [&](int64_t table, size_t first, size_t bytes) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(address_of(table));
    for (size_t at = first; at < bytes / sizeof *relocations; ++at) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocations[at].r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      auto** const slot = reinterpret_cast<void**>(library.dlpi_addr + relocations[at].r_offset);
      if (!strcmp(names + symbol.st_name, "cudaStreamBeginCapture")) imports.begin_capture = slot;
      if (!strcmp(names + symbol.st_name, "cudaStreamEndCapture")) imports.end_capture = slot;
    }
  };
  search(DT_RELA, tags[DT_RELACOUNT], tags[DT_RELASZ]);
  search(DT_JMPREL, 0, tags[DT_PLTRELSZ]);
  return imports;
}

// A process can have CUDA 12's runtime and CUDA 13's. The entry itself may not be bound yet.
bool uses_our_runtime(const std::string& library) {
  void* const handle = dlopen(library.empty() ? nullptr : library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return false;
  void* function = dlsym(handle, "cudaStreamBeginCapture");
  if (!function) function = dlsym(RTLD_DEFAULT, "cudaStreamBeginCapture");
  dlclose(handle);
  return function == erased(cuda::api.StreamBeginCapture);
}

// For the libraries that have been loaded since the last call. The GIL guards it.
void watch_captures() {
  static std::set<std::pair<uintptr_t, std::string>> seen;
  const auto heaps = Heap::all();
  if (std::none_of(heaps.begin(), heaps.end(), [](auto& heap) { return heap->uses_cuda(); }))
    return;
  std::vector<Imports> found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        if (seen.emplace(library->dlpi_addr, library->dlpi_name).second)
          static_cast<std::vector<Imports>*>(found)->push_back(imports_of(*library));
        return 0;
      },
      &found);
  for (const Imports& each : found) {
    if (!each.begin_capture || !each.end_capture || !uses_our_runtime(each.library)) continue;
    replace_slot(each.end_capture, erased(end_capture));
    replace_slot(each.begin_capture, erased(begin_capture));
  }
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_captures(nb::module_& module) {
  module.def("watch_captures", gxf::watch_captures);
}
