#include "cuda_imports.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include "cuda/calls.h"
#include "imports.h"
#include "python/interpreter.h"

namespace holopool::gxf {
namespace {

// Leaked, since a library may be loaded while static objects are destroyed.
struct Patcher {
  std::mutex mutex;  // never taken with the GIL
  std::vector<CudaHook> hooks;
  std::set<std::pair<uintptr_t, std::string>> seen;
  std::pair<uint64_t, uint64_t> loads_and_unloads{};
}& patcher = *new Patcher;
thread_local bool is_patching = false;  // `dlopen` can run a library's constructors

std::pair<uint64_t, uint64_t> count_loads_and_unloads() {
  std::pair<uint64_t, uint64_t> counts;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        *static_cast<decltype(counts)*>(data) = {library->dlpi_adds, library->dlpi_subs};
        return 1;
      },
      &counts);
  return counts;
}

bool is_same_library(const void* one, const void* other) {
  Dl_info first, second;
  return dladdr(one, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

// As the loader would: first among the global libraries, and then among this one's dependencies.
void* look_up(void* library, const std::string& name, const std::string& version) {
  for (void* scope : {static_cast<void*>(RTLD_DEFAULT), library})
    if (void* found = version.empty() ? dlsym(scope, name.c_str())
                                      : dlvsym(scope, name.c_str(), version.c_str()))
      return found;
  return nullptr;
}

// An entry that has not been called yet leads to a stub in its own library. Calling that would make
// the loader overwrite our patch.
void* target_of(void* library, const std::string& name, const Import& entry) {
  return is_same_library(*entry.slot, entry.slot) ? look_up(library, name, entry.version)
                                                  : *entry.slot;
}

Importer describe_importer(std::string_view path, bool uses_our_runtime) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  const auto has = [&](const char* part) { return path.find(part) != path.npos; };
  const auto begins = [&](const char* start) { return file.rfind(start, 0) == 0; };
  const bool is_a_python_module = has(".cpython-") || has(".abi3.");
  return {begins("libc10") || begins("libtorch"),
          is_a_python_module && (has("/cupy/") || has("/cupy_backends/") || has("/cupyx/")),
          begins("libholoscan_") || begins("libgxf_"), uses_our_runtime};
}

void patch(const Imports& imports) {
  // This waits until the library is wholly loaded, and keeps it so.
  const char* const path = imports.library.empty() ? nullptr : imports.library.c_str();
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(path, RTLD_LAZY | RTLD_NOLOAD),
                                                      dlclose);
  if (!library) return;
  const std::string& version = imports.entries.begin()->second.version;
  void* const get_device = look_up(library.get(), "cudaGetDevice", version);
  const Importer importer =
      describe_importer(imports.library, get_device == erased(cuda::api.GetDevice));
  for (const CudaHook& hook : patcher.hooks) {
    const auto [first, last] = imports.entries.equal_range(hook.function);
    for (auto each = first; each != last && hook.applies_to(importer); ++each) {
      const Import& entry = each->second;
      void* const target = target_of(library.get(), hook.function, entry);
      const Original original{target, reinterpret_cast<int (*)(int*)>(get_device)};
      void* const replacement = target ? hook.replacement_for(original) : nullptr;
      if (replacement && replacement != target)
        replace_slot(entry.slot, replacement, hook.function);
    }
  }
}

void add_hooks(const std::vector<CudaHook>& hooks) {
  {
    Unblocked unblocked;
    unblocked.engage();
    const std::lock_guard guard(patcher.mutex);
    patcher.hooks.insert(patcher.hooks.end(), hooks.begin(), hooks.end());
    patcher.seen.clear();
    patcher.loads_and_unloads = {};
  }
  patch_new_libraries();
}

}  // namespace

void patch_new_libraries() noexcept {
  if (is_patching) return;
  Unblocked unblocked;
  unblocked.engage();
  const std::lock_guard guard(patcher.mutex);
  if (patcher.hooks.empty()) return;
  const auto counts = count_loads_and_unloads();
  const auto earlier = std::exchange(patcher.loads_and_unloads, counts);
  if (counts == earlier) return;
  if (counts.second != earlier.second) patcher.seen.clear();  // one may be back at its old address
  std::set<std::string, std::less<>> functions;
  for (const CudaHook& hook : patcher.hooks) functions.insert(hook.function);
  const auto is_new = [](uintptr_t address, const char* path) {
    return patcher.seen.emplace(address, path).second;
  };
  is_patching = true;
  for (const Imports& each : find_imports(functions, is_new)) {
    try {
      if (!each.entries.empty()) patch(each);
    } catch (const Error&) {  // its table cannot be written, so it is as one with its own runtime
    }
  }
  is_patching = false;
  dlerror();  // or the app would take a failed look-up of ours for its own
}

}  // namespace holopool::gxf

void holopool::python::bind_cuda_imports(nb::module_& module) {
  using namespace gxf;
  // A child that was forked during a scan would inherit the loader's lock, and never load again.
  const auto unlock = [] { patcher.mutex.unlock(); };
  pthread_atfork([] { patcher.mutex.lock(); }, unlock, unlock);
  module.def("hook_cpp_streams", [] { add_hooks(stream_hooks()); });
  module.def("hook_direct_memory", [] { add_hooks(memory_hooks()); });
  module.def("patch_new_libraries", patch_new_libraries);
}
