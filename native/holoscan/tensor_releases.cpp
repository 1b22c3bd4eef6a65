#include "tensor_releases.h"

#include <dlpack/dlpack.h>
#include <pthread.h>

#include <condition_variable>
#include <deque>

#include "engine/pipeline/pipeline.h"
#include "python/interpreter.h"
#include "quiet_deleters.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

// One call of a DLPack deleter.
struct Release {
  void (*deleter)(void* tensor);
  void* tensor;
};

thread_local bool is_releasing_promptly = false, is_releasing_late = false;
thread_local std::vector<Release> prompt_releases;

struct LateQueue {
  std::mutex mutex;
  std::condition_variable moved;
  std::deque<Release> releases;
  uint64_t queued = 0, finished = 0;
  std::chrono::steady_clock::time_point moved_at;
}* late = new LateQueue;

void queue_late(Release release) {
  const std::lock_guard guard(late->mutex);
  if (late->queued++ == late->finished) late->moved_at = std::chrono::steady_clock::now();
  late->releases.push_back(release);
  ++late_releases_under_way;
}

void run_late_releases_with_the_gil() {
  const bool was_releasing = std::exchange(is_releasing_late, true);
  std::unique_lock lock(late->mutex);
  while (!late->releases.empty()) {
    const Release release = late->releases.front();
    late->releases.pop_front();
    lock.unlock();
    python::or_park([&] {
      release.deleter(release.tensor);
      return true;
    });
    lock.lock();
    ++late->finished;
    --late_releases_under_way;
    late->moved_at = std::chrono::steady_clock::now();
    late->moved.notify_all();
  }
  is_releasing_late = was_releasing;
}

// Under `Fragment.run` Holoscan has no thread for its queue. So a queue that has stood still for
// the whole timeout is not waited for again.
void await_late_releases(int64_t nanoseconds) {
  // A deleter may drop a tensor that was received, whose own deleter then joins the queue.
  constexpr int kMostRounds = 64;
  if (python::in_torch_hook || is_releasing_late || !python::may_call_python()) return;
  const auto deadline = [&] { return late->moved_at + std::chrono::nanoseconds(nanoseconds); };
  std::unique_lock lock(late->mutex);
  for (int round = 0; round < kMostRounds; ++round) {
    for (const uint64_t queued = late->queued; late->finished < queued;) {
      if (std::chrono::steady_clock::now() >= deadline()) return;
      late->moved.wait_until(lock, deadline());
    }
  }
}

// Holoscan keeps each kind of DLPack tensor in a class of its own, which holds just the pointer,
// and whose destructor queues it. `std::make_shared` puts that object right after its counts, and
// destroys it through a virtual function of theirs, which we replace.
template <typename Managed>
struct Keeper {
  struct WithCounts {
    void** slots;
    int uses, weak_uses;
    Managed* tensor;
  };
  static constexpr size_t kDisposeSlot = 2;  // after the two destructors
  static inline void (*stock_dispose)(WithCounts*) = nullptr;

  // Holoscan's queue gets this tensor in place of each late one. Its deleter runs our queue.
  static Managed& doorbell() {
    static char byte;
    static int64_t one = 1;
    static Managed bell = [] {
      Managed managed{};
      managed.dl_tensor = {&byte, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &one, &one, 0};
      managed.deleter = [](Managed*) { run_late_releases_with_the_gil(); };
      if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) managed.version = {1, 0};
      return managed;
    }();
    return bell;
  }

  static void release_late(Managed* tensor) {
    const auto delete_tensor = [](void* each) {
      static_cast<Managed*>(each)->deleter(static_cast<Managed*>(each));
    };
    queue_late({delete_tensor, tensor});
    WithCounts ringer{nullptr, 0, 0, &doorbell()};
    stock_dispose(&ringer);
  }

  static void release_promptly(void* pointer) {
    auto* const tensor = static_cast<Managed*>(pointer);
    ends_quietly(*tensor) ? tensor->deleter(tensor) : release_late(tensor);
  }

  static void dispose(WithCounts* keeper) {
    Managed* const tensor = keeper->tensor;
    if (!tensor || !tensor->deleter || tensor == &doorbell()) return;
    is_releasing_promptly ? prompt_releases.push_back({release_promptly, tensor})
                          : release_late(tensor);
  }

  // The class is not exported, so its table is found through a tensor that wraps the doorbell.
  // Holoscan's export of a tensor is followed by a shared pointer to the keeper.
  static void** table_from(nb::handle exported) {
    struct Export {
      DLManagedTensor tensor;
      Managed** kept;
      WithCounts* keeper;
    };
    const auto* found = static_cast<Export*>(PyCapsule_GetPointer(exported.ptr(), "dltensor"));
    if (!found) throw nb::python_error();
    const bool is_as_expected = found->tensor.manager_ctx == found && found->keeper &&
                                found->kept == &found->keeper->tensor &&
                                *found->kept == &doorbell() &&
                                strstr(type_of(found->keeper)->name(), "PyDLManagedMemoryBuffer");
    if (!is_as_expected) refuse("it keeps tensors that came from Python in another way");
    return found->keeper->slots;
  }

  static void take_over(void** table, const char* name) {
    stock_dispose = reinterpret_cast<decltype(stock_dispose)>(table[kDisposeSlot]);
    replace_slot(table + kDisposeSlot, erased(dispose), name);
  }
};
using Unversioned = Keeper<DLManagedTensor>;
using Versioned = Keeper<DLManagedTensorVersioned>;

destructor stock_deallocate_tensor = nullptr;

void deallocate_tensor(PyObject* tensor) {
  const PromptReleases prompt;
  stock_deallocate_tensor(tensor);
}

// `export_of` makes a tensor from the capsule that it is given, and returns that tensor's export.
void release_tensors_promptly(nb::callable export_of, nb::type_object tensor_class,
                              nb::list numpys_exports) {
  learn_quiet_deleters(tensor_class, numpys_exports);
  const auto example = [&](void* doorbell, const char* name) {
    return export_of(nb::steal(PyCapsule_New(doorbell, name, nullptr)));
  };
  const nb::object unversioned = example(&Unversioned::doorbell(), "dltensor");
  const nb::object versioned = example(&Versioned::doorbell(), "dltensor_versioned");
  void** const tables[] = {Unversioned::table_from(unversioned), Versioned::table_from(versioned)};
  Unversioned::take_over(tables[0], "PyDLManagedMemoryBuffer::_M_dispose");
  Versioned::take_over(tables[1], "PyDLManagedMemoryBufferVersioned::_M_dispose");

  // Python makes tensors of this class, and ports deliver those of its base.
  auto* const made = reinterpret_cast<PyTypeObject*>(tensor_class.ptr());
  stock_deallocate_tensor = made->tp_dealloc;
  for (PyTypeObject* type : {made, made->tp_base})
    if (type->tp_dealloc == stock_deallocate_tensor) type->tp_dealloc = deallocate_tensor;
}

}  // namespace

PromptReleases::PromptReleases()
    : is_outermost_(ticking && !is_releasing_promptly && PyGILState_Check()) {
  if (is_outermost_) is_releasing_promptly = true;
}

// A frame that was sent on as a view holds the tensor before it, and one that goes round a cycle
// makes a chain of any length. So each link joins this loop, where recursion could overflow.
PromptReleases::~PromptReleases() {
  if (!is_outermost_) return;
  for (std::vector<Release>& releases = prompt_releases; !releases.empty();) {
    const nb::error_scope earlier_error;  // Python drops objects as it unwinds
    const Release release = releases.back();
    releases.pop_back();
    python::or_park([&] {
      release.deleter(release.tensor);
      return true;
    });
  }
  is_releasing_promptly = false;
}

void run_late_releases() {
  if (!late_releases_under_way || !python::may_call_python()) return;
  const python::WithGil gil;
  run_late_releases_with_the_gil();
}

}  // namespace holopool::gxf

void holopool::python::bind_tensor_releases(nb::module_& module) {
  using namespace gxf;
  interpreter.finish_late_releases = await_late_releases;
  pthread_atfork(nullptr, nullptr, [] {
    late = new LateQueue;
    late_releases_under_way = 0;
  });
  module.def("release_tensors_promptly", release_tensors_promptly);
}
