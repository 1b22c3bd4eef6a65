// Lets Holoscan's C++ operators allocate from a heap.
//
// They call the GXF component behind a resource, never a Python override, and the wheel ships no
// headers to derive a component from. So a stock component gets its own copy of its virtual table,
// with the life-cycle and allocation slots pointing here. Each slot is found by the symbol that it
// holds, since positions differ between versions. No exception may cross into GXF.
#include <dlfcn.h>
#include <nanobind/stl/string.h>

#include <set>
#include <string_view>

#include "engine/heap/live_block.h"
#include "python/interpreter.h"
#include "tables.h"

namespace holopool::python {
namespace {

using namespace gxf;

// Never freed: a tensor can call its component after the run, the resource and the app have gone.
struct Bridge {
  std::shared_ptr<Heap> heap;
  uint32_t holder;
  nb::handle explainer;
  bool stock_always_has_room;
  void* component;
  void** stock_slots;
  // Set if the stock class may have served requests before we took over. Those are its to free.
  Result (*stock_free)(void* self, void* memory) = nullptr;
  // The size that `is_available` refused, if its latest answer was no. A condition that keeps
  // getting that answer ends a run with no error, so Python looks here afterwards.
  mutable std::atomic<uint64_t> refused_size{0};
};

template <typename Call>
Result serve(void* component, Call call) noexcept {
  const Bridge& bridge = *PerObjectVtable<Bridge>::of(component).data;
  try {
    return call(bridge);
  } catch (...) {
    // Log it now, since some operators exit on a failure.
    log_current_exception(bridge.explainer, "log_cpp_failure");
    return kFailure;
  }
}

bool has_live_blocks(Heap& heap) {
  const Heap::Locked parts = heap.locked();
  for (size_t kind = 0; kind < kKinds; ++kind)
    if (parts->ledger.sum_of(Kind(kind), &Counts::in_use)) return true;
  return false;
}

// The stock pool must take no memory. The GXF adapter starts the heap as each run begins.
Result initialize(void*) { return kSuccess; }

// The heap must let go of Holoscan's streams now, before GXF destroys them. The last frames may
// still be in Holoscan's queue of deleters, and would each need a fence if freed after the stop.
Result deinitialize(void* self) {
  serve(self, [](const Bridge& bridge) {
    if (has_live_blocks(*bridge.heap)) {
      Unblocked unblocked;
      unblocked.engage();
      interpreter.finish_late_releases(kSecond / 4);
    }
    bridge.heap->stop();
    return kSuccess;
  });
  return kSuccess;
}

Result is_available(void* self, uint64_t size) {
  return serve(self, [=](const Bridge& bridge) {
    // An app may ask such a class about more than it could ever have. A no would end that run with
    // no frame and no error, whereas a request that is too large fails with its cause.
    if (bridge.stock_always_has_room &&
        size > bridge.heap->locked()->subheaps.for_kind({}).config.limit)
      return kSuccess;
    const bool has_room = bridge.heap->is_available({}, size, true);
    bridge.refused_size = has_room ? 0 : size;
    return has_room ? kSuccess : kFailure;
  });
}

Result allocate_on(void* self, uint64_t size, int32_t storage, void** out,
                   const StreamArgument& stream) {
  if (!out || storage < 0 || size_t(storage) >= kKinds) return kArgumentInvalid;
  return serve(self, [&](const Bridge& bridge) {
    Request request{Kind(storage), std::clamp<size_t>(size, 1, kUnlimited), stream, bridge.holder,
                    Lease::foreign};
    request.for_cpp = true;
    *out = reinterpret_cast<void*>(bridge.heap->allocate(request).address);
    return kSuccess;
  });
}

Result free_on(void* self, void* memory, const StreamArgument& stream) {
  return serve(self, [&](const Bridge& bridge) {
    const auto address = reinterpret_cast<uintptr_t>(memory);
    if (memory && bridge.stock_free && !bool(LiveBlock(*bridge.heap, address)))
      return bridge.stock_free(self, memory);
    if (memory) bridge.heap->free(address, stream, Lease::foreign);
    return kSuccess;
  });
}

Result allocate(void* self, uint64_t size, int32_t storage, void** out) {
  return allocate_on(self, size, storage, out, {});
}
Result allocate_async(void* self, uint64_t size, void** out, void* stream) {
  return allocate_on(self, size, int32_t(Kind::device), out, {true, stream});
}
Result free_now(void* self, void* memory) { return free_on(self, memory, {}); }
Result free_async(void* self, void* memory, void* stream) {
  return free_on(self, memory, {true, stream});
}
// Here a null stream means that the tensor was given none.
Result free_tensor(void* self, void* memory, void* stream) {
  return free_on(self, memory, {stream != nullptr, stream, nullptr, true});
}

uint64_t block_size(void* self) {
  uint64_t size = 1;
  serve(self, [&](const Bridge& bridge) {
    size = std::max(size, bridge.heap->locked()->config.subheaps.front().block_size);
    return kSuccess;
  });
  return size;
}

// nvidia::gxf::Expected<size_t>. At 24 bytes it is returned through memory, as the real one is.
struct ExpectedSize {
  bool is_error;
  const char* message;
  uint64_t value_or_code;
};

ExpectedSize pool_size(void* self, int32_t storage) {
  ExpectedSize result{true, nullptr, kArgumentInvalid};
  if (storage < 0 || size_t(storage) >= kKinds) return result;
  serve(self, [&](const Bridge& bridge) {
    const Heap::Locked parts = bridge.heap->locked();
    const Kind served = parts->subheaps.for_kind(Kind(storage)).config.kind;
    result = {false, nullptr, parts->ledger.sum_of(served, &Counts::in_use)};
    return kSuccess;
  });
  return result;
}

enum class Needed { always, for_async, if_there, never };
struct Override {
  std::string_view suffix;  // of the mangled name
  void* function;
  Needed needed;
};

const Override kOverrides[] = {
    {"10initializeEv", erased(initialize), Needed::always},
    {"12deinitializeEv", erased(deinitialize), Needed::always},
    {"16is_available_abiEm", erased(is_available), Needed::always},
    {"12allocate_abiEmiPPv", erased(allocate), Needed::always},
    {"8free_abiEPv", erased(free_now), Needed::always},
    {"8free_abiEPvS2_", erased(free_tensor), Needed::if_there},  // since Holoscan 3.11
    {"14block_size_abiEv", erased(block_size), Needed::always},
    {"18allocate_async_abiEmPPvP11CUstream_st", erased(allocate_async), Needed::for_async},
    {"14free_async_abiEPvP11CUstream_st", erased(free_async), Needed::for_async},
    {"13get_pool_sizeENS0_17MemoryStorageTypeE", erased(pool_size), Needed::for_async},
    // These stay: destructors, parameters, and wrappers that call the slots above.
    {"D0Ev", nullptr, Needed::never},
    {"D1Ev", nullptr, Needed::never},
    {"D2Ev", nullptr, Needed::never},
    {"17registerInterfaceEPNS0_9RegistrarE", nullptr, Needed::never},
    {"13CudaAllocator14allocate_asyncEmP11CUstream_st", nullptr, Needed::never},
    {"13CudaAllocator10free_asyncEPhP11CUstream_st", nullptr, Needed::never},
};

const Override& recognise(void* function) {
  const std::string_view name = symbol_of(function);
  for (const Override& each : kOverrides)
    if (ends_with(name, each.suffix)) return each;
  refuse("the allocator has the unknown method " + std::string(name));
}

// Only a table of ours lies outside every library.
bool is_ours(void* component) {
  Dl_info library;
  return !dladdr(slots_of(component), &library);
}

Bridge* take_over(uintptr_t component, const Handle& handle, bool async, bool stock_always_has_room,
                  bool may_be_in_use) {
  void**& slots = slots_of(reinterpret_cast<void*>(component));
  auto table = std::make_unique<PerObjectVtable<Bridge>>(slots);
  const size_t count = table->count;

  std::set<const Override*> found;
  for (size_t slot = 0; slot < count; ++slot) {
    const Override* each = &recognise(slots[slot]);
    // Where the linker folded `initialize` and `deinitialize` into one, go by declaration order.
    if (each < kOverrides + 2 && slot + 1 < count && slots[slot] == slots[slot + 1])
      each = kOverrides;
    if (each < kOverrides + 2 && slot > 0 && slots[slot] == slots[slot - 1]) each = kOverrides + 1;
    if (each->function && !found.insert(each).second)
      refuse("the allocator has two slots for " + std::string(each->suffix));
    if (each->function) table->slots[slot] = each->function;
  }
  for (const Override& each : kOverrides)
    if ((each.needed == Needed::always || (each.needed == Needed::for_async && async)) &&
        !found.count(&each))
      refuse("the allocator lacks the method " + std::string(each.suffix));

  auto* const bridge = new Bridge{handle.owner->heap,
                                  handle.holder,
                                  handle.explainer.inc_ref(),
                                  stock_always_has_room,
                                  reinterpret_cast<void*>(component),
                                  slots};
  if (may_be_in_use)
    bridge->stock_free =
        reinterpret_cast<Result (*)(void*, void*)>(*slot_named(slots, "", "8free_abiEPv"));
  table->data = bridge;
  slots = table.release()->slots;
  return bridge;
}

}  // namespace

void bind_gxf(nb::module_& module) {
  nb::class_<Bridge>(module, "Bridge")
      .def("take_refused_size", [](const Bridge& self) { return self.refused_size.exchange(0); })
      .def("hand_back", [](const Bridge& self) { slots_of(self.component) = self.stock_slots; })
      .def("serves", [](const Bridge& self, uintptr_t address) {
        void* const component = reinterpret_cast<void*>(address);
        return is_ours(component) && PerObjectVtable<Bridge>::of(component).data == &self;
      });
  module.def("is_our_component",
             [](uintptr_t component) { return is_ours(reinterpret_cast<void*>(component)); });
  module.def("take_over_component", take_over, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("may_be_in_use") = false, nb::rv_policy::reference);
}

}  // namespace holopool::python
