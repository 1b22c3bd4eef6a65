#include "cpp_streams.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <unwind.h>

#include <cstring>
#include <future>
#include <thread>

#include "callbacks.h"
#include "cuda/captures.h"
#include "cuda_imports.h"
#include "engine/heap/live_block.h"
#include "engine/ordering/reported_capture.h"
#include "python/pipeline.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

struct CppStream {
  std::shared_ptr<TiedStream> stream;
  // These are set only if its maker is not known yet. A stream that neither Python nor Holoscan
  // asked for is for work in the background, which no frame should wait for.
  const void* library = nullptr;
  std::set<const void*> functions{};  // that were on its maker's stack
};

// Leaked, since streams may end while static objects are destroyed.
struct CppStreams {
  std::mutex mutex;
  std::map<void*, CppStream> by_handle;
  nb::handle give_to_constructor;
}& cpp_streams = *new CppStreams;

const void* library_at(const void* address) {
  Dl_info info;
  return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

bool is_called_by_python() { return !python::is_embedded && PyGILState_GetThisThreadState(); }

// The app's functions on this thread's stack, if Holoscan called them. It calls `compose`, and so
// each operator's constructor, and then each operator's `initialize`.
std::set<const void*> functions_called_by_holoscan() {
  std::set<const void*> functions;
  void* callers[64];
  for (int at = 0, count = backtrace(callers, std::size(callers)); at < count; ++at) {
    Dl_info info;
    if (dladdr(callers[at], &info) && strstr(info.dli_fname, "libholoscan_core.so"))
      return functions;
    functions.insert(_Unwind_FindEnclosingFunction(callers[at]));
  }
  return {};
}

std::shared_ptr<TiedStream> cpp_stream_with(void* handle) {
  const std::lock_guard guard(cpp_streams.mutex);
  const auto found = cpp_streams.by_handle.find(handle);
  return found == cpp_streams.by_handle.end() ? nullptr : found->second.stream;
}

// Python looks through this thread's frames for an operator's constructor. A caller without the GIL
// may hold a lock that the GIL's owner waits for. So another thread asks on its behalf, and it
// gives up after a moment. While a pipeline runs, it does not ask at all.
bool is_for_a_python_constructor(const std::shared_ptr<TiedStream>& stream) {
  if (!is_called_by_python()) return false;
  const auto is_still_wanted = std::make_shared<std::atomic<bool>>(true);
  const auto ask = [stream, is_still_wanted, thread = PyThread_get_thread_ident()] {
    return ask_python("noting a stream", false, [&] {
      const nb::error_scope earlier_error;
      return *is_still_wanted && python::call_python(cpp_streams.give_to_constructor,
                                                     python::MadeStream{stream}, thread)
                                     .is(Py_True);
    });
  };
  if (PyGILState_Check()) return ask();
  if (IdleTimer::runs_under_way) return false;
  std::packaged_task<bool()> task(ask);
  std::future<bool> answer = task.get_future();
  std::thread(std::move(task)).detach();
  const bool is_answered =
      answer.wait_for(std::chrono::milliseconds(200)) == std::future_status::ready;
  *is_still_wanted = false;
  return is_answered && answer.get();
}

int note_created(int status, void** handle, unsigned flags, const Original& original) {
  // A known operator joins its inner streams to its own. InferenceOp captures on them.
  if (status != cuda::kSuccess || !python::may_call_python() || (ticking && ticking->traits.known))
    return status;
  try {
    int device = 0;
    original.get_device(&device);
    CppStream made{TiedStream::add(*handle, device, !(flags & cuda::kStreamNonBlocking))};
    tie_made_stream(made.stream);
    if (!ticking && !is_for_a_python_constructor(made.stream)) {
      made.functions = functions_called_by_holoscan();
      if (is_called_by_python() || !made.functions.empty())
        made.library = library_at(original.caller);
    }
    const std::lock_guard guard(cpp_streams.mutex);
    cpp_streams.by_handle[*handle] = std::move(made);
  } catch (const std::exception&) {  // the app's own call succeeded, and must not fail for us
  }
  return status;
}

int create_stream(const Original& original, void** handle) {
  return note_created(original(handle), handle, 0, original);
}

template <typename... Priority>
int create_stream_with(const Original& original, void** handle, unsigned flags,
                       Priority... priority) {
  return note_created(original(handle, flags, priority...), handle, flags, original);
}

int destroy_stream(const Original& original, void* handle) {
  std::unique_lock lock(cpp_streams.mutex);
  const bool was_seen_made = cpp_streams.by_handle.erase(handle);
  lock.unlock();
  if (was_seen_made) python::note_stream_ends(handle);
  return original(handle);
}

int begin_capture(const Original& original, void* stream, int mode) {
  if (const auto tied = cpp_stream_with(stream)) tied->before_capture(false);
  {
    Unblocked unblocked;
    unblocked.engage();
    cuda::report_capture(stream);
  }
  const int status = original(stream, mode);
  cuda::report_capture_begun();
  if (status != cuda::kSuccess) cuda::report_capture_ended(stream);
  catch_up_after_capture();  // if the stream is non-blocking, fences need wait no longer
  return status;
}

int end_capture(const Original& original, void* stream, void** graph) {
  const int status = original(stream, graph);
  cuda::report_capture_ended(stream);
  if (const auto tied = cpp_stream_with(stream)) tied->after_capture();
  catch_up_after_capture();
  return status;
}

bool uses_our_runtime(const Importer& importer) { return importer.uses_our_runtime; }

// Other hooks see the streams of Holoscan, PyTorch and CuPy, and know more about them.
bool makes_streams_of_its_own(const Importer& importer) {
  return importer.uses_our_runtime && !importer.is_holoscan && !importer.is_pytorch &&
         !importer.is_cupy;
}

void add_libraries_of(const std::type_info& type, std::set<const void*>& libraries) {
  libraries.insert(library_at(&type));
  if (const auto* single = dynamic_cast<const abi::__si_class_type_info*>(&type))
    add_libraries_of(*single->__base_type, libraries);
  if (const auto* several = dynamic_cast<const abi::__vmi_class_type_info*>(&type)) {
    const abi::__base_class_type_info* const bases = several->__base_info;
    for (unsigned index = 0; index < several->__base_count; ++index)
      add_libraries_of(*bases[index].__base_type, libraries);
  }
}

}  // namespace

void tie_streams_made_for(const std::vector<CppOperator>& operators, size_t virtual_methods) {
  std::vector<CppStream> candidates;
  {
    const std::lock_guard guard(cpp_streams.mutex);
    for (const auto& [handle, each] : cpp_streams.by_handle)
      if (each.library) candidates.push_back(each);
  }
  for (const CppStream& each : candidates) {
    const auto has_the_method = [&](const CppOperator& op) {
      void** const slots = slots_of(op.object);
      return std::any_of(slots, slots + virtual_methods,
                         [&](void* method) { return each.functions.count(method); });
    };
    const auto has_the_library = [&](const CppOperator& op) {
      std::set<const void*> libraries;
      if (const std::type_info* const type = type_of(op.object)) add_libraries_of(*type, libraries);
      return libraries.count(each.library) > 0;
    };
    // A constructor cannot be told by its address, and a C++ app's operators share one library.
    const bool is_from_a_method = std::any_of(operators.begin(), operators.end(), has_the_method);
    for (const CppOperator& op : operators)
      if (is_from_a_method ? has_the_method(op) : has_the_library(op))
        python::MadeStream{each.stream}.tie_to(*op.in_the_engine);
  }
}

// The ends come first, so that we never hear of a beginning whose end we could miss.
std::vector<CudaHook> stream_hooks() {
  return {
      hook<destroy_stream>("cudaStreamDestroy", uses_our_runtime),
      hook<end_capture>("cudaStreamEndCapture", uses_our_runtime),
      hook<end_capture>("cudaStreamEndCapture_ptsz", uses_our_runtime),
      hook<begin_capture>("cudaStreamBeginCapture", uses_our_runtime),
      hook<begin_capture>("cudaStreamBeginCapture_ptsz", uses_our_runtime),
      hook<create_stream>("cudaStreamCreate", makes_streams_of_its_own),
      hook<create_stream_with<>>("cudaStreamCreateWithFlags", makes_streams_of_its_own),
      hook<create_stream_with<int>>("cudaStreamCreateWithPriority", makes_streams_of_its_own),
  };
}

}  // namespace holopool::gxf

void holopool::python::bind_cpp_streams(nb::module_& module) {
  const auto unlock = [] { gxf::cpp_streams.mutex.unlock(); };
  pthread_atfork([] { gxf::cpp_streams.mutex.lock(); }, unlock, unlock);
  module.def("set_constructor_finder",
             [](nb::object give) { gxf::cpp_streams.give_to_constructor = give.release(); });
  module.def("tie_streams_made_for",
             [](uintptr_t cpp_object, PipelineHandle& handle, size_t index) {
               gxf::tie_streams_made_for(
                   {{reinterpret_cast<void*>(cpp_object), &(*handle.pipeline)[index]}}, 0);
             });
}
