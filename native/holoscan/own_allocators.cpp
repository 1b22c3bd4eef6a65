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

Result allocate_for_operator(void* self, uint64_t size, int32_t storage, void** out) {
  if (ticking && out && size && size <= kUnlimited && size_t(storage) < kKinds) {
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

void serve_own_allocators(const std::string& path, const python::Handle& handle) {
  const Library standard(path);
  const std::string type = "N6nvidia3gxf18UnboundedAllocator", table = "_ZTV" + type + "E";
  const std::string allocate = "_Z" + type + "12allocate_abiEmiPPv",
                    free = "_Z" + type + "8free_abiEPv";
  if (servers) return void(servers = new Server{handle.owner, handle.explainer.inc_ref(), servers});
  void **allocate_slot = standard.slot(table, allocate), **free_slot = standard.slot(table, free);
  standard.find(stock_allocate, allocate);
  standard.find(stock_free, free);
  servers = new Server{handle.owner, handle.explainer.inc_ref(), nullptr};
  replace_slot(free_slot, erased(free_for_operator), free);
  replace_slot(allocate_slot, erased(allocate_for_operator), allocate);
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_own_allocators(nb::module_& module) {
  module.def("serve_own_allocators", gxf::serve_own_allocators);
}
