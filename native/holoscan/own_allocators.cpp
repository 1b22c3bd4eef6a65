// Serves the UnboundedAllocator that a C++ operator makes for itself when it is given none. Only
// requests in a tick are served, so those of UCX and its serializers stay with the stock code.
#include <nanobind/stl/string.h>

#include "engine/heap/live_block.h"
#include "engine/pipeline/pipeline.h"
#include "python/hooks.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

Result (*stock_allocate)(void* self, uint64_t size, int32_t storage, void** out);
Result (*stock_free)(void* self, void* memory);

// The newest heap serves requests. A forked child has a second, and still frees to the first. These
// are never freed, since a tensor can outlive the interpreter.
struct Server {
  std::shared_ptr<python::Owner> owner;
  nanobind::handle explainer;
  const Server* earlier;
};
std::atomic<const Server*> servers{nullptr};
std::atomic<bool> leaves_new_requests{false};

Result allocate_for_operator(void* self, uint64_t size, int32_t storage, void** out) {
  if (ticking && !leaves_new_requests && out && size && size <= kUnlimited &&
      size_t(storage) < kKinds) {
    try {
      const Request request{Kind(storage), size, {}, 0, Lease::foreign};
      *out = reinterpret_cast<void*>(servers.load()->owner->heap->allocate(request).address);
      return kSuccess;
    } catch (const std::exception&) {
      // Unless the budget is full, the stock code has a try. Its own error would name no cause.
      const Result result =
          python::is_over_the_shared_cap() ? kFailure : stock_allocate(self, size, storage, out);
      if (result != kSuccess)
        python::log_current_exception(servers.load()->explainer, "log_cpp_failure");
      return result;
    }
  }
  return stock_allocate(self, size, storage, out);
}

Result free_for_operator(void* self, void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  for (const Server* server = servers; server; server = server->earlier) {
    Heap& heap = *server->owner->heap;
    try {
      if (!bool(LiveBlock(heap, address))) continue;
      heap.free(address, {}, Lease::foreign);
      return kSuccess;
    } catch (const std::exception& error) {
      fprintf(stderr, "holopool: %s\n", error.what());
      return kFailure;
    }
  }
  return stock_free(self, memory);
}

// Two of GXF's libraries define the class, and which one wins depends on the order of loading. So
// the virtual table is that of a live `example`.
void serve_own_allocators(uintptr_t example, const python::Handle& handle) {
  if (const Server* const newest = servers) {
    if (newest->owner != handle.owner)
      servers = new Server{handle.owner, handle.explainer.inc_ref(), newest};
    return;
  }
  void** const slots = slots_of(reinterpret_cast<void*>(example));
  void** const allocate = slot_named(slots, "", "12allocate_abiEmiPPv");
  void** const free = slot_named(slots, "", "8free_abiEPv");
  stock_allocate = reinterpret_cast<decltype(stock_allocate)>(*allocate);
  stock_free = reinterpret_cast<decltype(stock_free)>(*free);
  servers = new Server{handle.owner, handle.explainer.inc_ref(), nullptr};
  replace_slot(free, erased(free_for_operator), std::string(symbol_of(*free)));
  replace_slot(allocate, erased(allocate_for_operator), std::string(symbol_of(*allocate)));
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_own_allocators(nb::module_& module) {
  module.def("serve_own_allocators", gxf::serve_own_allocators);
  module.def("stop_serving_own_allocators", [] { gxf::leaves_new_requests = true; });
}
