// Reports the graph captures of C++ libraries, such as InferenceOp's, by replacing two entries in
// their import tables. A library that has its own copy of the CUDA runtime has no such entries.
#include "cuda/captures.h"

#include <dlfcn.h>

#include "engine/ordering/reported_capture.h"
#include "imports.h"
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

// A process can have CUDA 12's runtime and CUDA 13's. The entry itself may not be bound yet.
bool uses_our_runtime(const std::string& library) {
  void* const handle = dlopen(library.empty() ? nullptr : library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return false;
  void* function = dlsym(handle, "cudaStreamBeginCapture");
  if (!function) function = dlsym(RTLD_DEFAULT, "cudaStreamBeginCapture");
  dlclose(handle);
  return function == erased(cuda::api.StreamBeginCapture);
}

// Patches the libraries that have been loaded since the last call. Call it with the GIL.
void watch_captures() {
  static std::set<std::pair<uintptr_t, std::string>> seen;
  const auto heaps = Heap::all();
  if (std::none_of(heaps.begin(), heaps.end(), [](auto& heap) { return heap->uses_cuda(); }))
    return;
  const std::string begin = "cudaStreamBeginCapture", end = "cudaStreamEndCapture";
  const auto is_new = [](uintptr_t address, const char* path) {
    return seen.emplace(address, path).second;
  };
  for (const Imports& each : find_imports({begin, end}, is_new)) {
    if (each.entries.size() != 2 || !uses_our_runtime(each.library)) continue;
    replace_slot(each.entries.at(end), erased(end_capture), end);
    replace_slot(each.entries.at(begin), erased(begin_capture), begin);
  }
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_captures(nb::module_& module) {
  module.def("watch_captures", gxf::watch_captures);
}
