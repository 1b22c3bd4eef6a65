// Serves NumPy's arrays from a heap, through NumPy's data handlers. A route is one such handler.
// Each `use_for_numpy()` installs a route of its own. For an unedited app, NumPy's default handler
// is changed in place, and serves only the arrays that are made in ticks.
#include <sys/mman.h>

#include <cstring>

#include "arguments.h"
#include "buffer.h"
#include "engine/heap/live_block.h"
#include "engine/heap/memory_tools.h"
#include "engine/pipeline/pipeline.h"
#include "hooks.h"
#include "numpy_counting.h"

namespace holopool::python {
namespace {

// From this size on calloc always maps new pages, so zeros that are never touched cost nothing.
constexpr size_t kAlwaysLazy = 32 << 20, kMayBeLazy = 128 << 10;

std::atomic<bool> numpy_wants_huge_pages{true};

struct NumpyRoute {
  PyDataMem_Handler table;
  PyDataMemAllocator next;  // serves the requests that this route does not
  std::shared_ptr<Owner> owner;
  uint32_t holder = 0;
  size_t smallest = kSmallestArray;
  // A route for ticks serves no other request, and hands on what it cannot serve.
  bool for_ticks = false;
  std::atomic<bool> ended{false};
  mutable std::atomic<size_t> last_large_free{0};
  std::shared_ptr<PyObject> explainer, next_handler;

  bool serves(size_t size) const { return size >= smallest && !ended && (ticking || !for_ticks); }
};

NumpyRoute& route_of(void* context) { return *static_cast<NumpyRoute*>(context); }

// Returns nothing if the next handler is to serve the request, and an address of 0 if the request
// fails.
std::optional<Allocation> take(const NumpyRoute& route, size_t size,
                               WaitPolicy policy = WaitPolicy::by_policy) {
  struct PageSize {
    ~PageSize() { avoids_huge_pages = false; }
  } const page_size;
  avoids_huge_pages = route.for_ticks && !numpy_wants_huge_pages;
  try {
    return allocate_in_hook(*route.owner->heap, {Kind::system, size, {}, route.holder, {}, policy});
  } catch (...) {
    if (route.for_ticks && !is_over_the_shared_cap()) return {};
    if (policy != WaitPolicy::none) log_current_exception_later(route.explainer);
    return Allocation{};
  }
}

void* allocate_array(void* context, size_t size) noexcept {
  const NumpyRoute& route = route_of(context);
  if (route.serves(size))
    if (const auto allocation = take(route, size))
      return reinterpret_cast<void*>(allocation->address);
  return route.next.malloc(route.next.ctx, size);
}

bool is_resident(uintptr_t address) {
  unsigned char state = 1;
  mincore(reinterpret_cast<void*>(address - address % page_size()), 1, &state);
  return state & 1;
}

// Zeroes the range, by giving the OS every page that lies wholly inside it.
bool give_back_pages(uintptr_t address, size_t size) {
  char* const begin = reinterpret_cast<char*>(address);
  const size_t head = round_up(address, page_size()) - address;
  const size_t pages = (size - head) / page_size() * page_size();
  if (madvise(begin + head, pages, MADV_DONTNEED)) return false;
  std::memset(begin, 0, head);
  std::memset(begin + head + pages, 0, size - head - pages);
  return true;
}

void clear_bytes(const Allocation& allocation, size_t size) {
  if (allocation.untouched) return;
  const bool lazy = allocation.kind == Kind::system && size >= kMayBeLazy &&
                    !memory_tools::present &&
                    (size >= kAlwaysLazy || !is_resident(allocation.address + size / 2));
  if (!lazy || !give_back_pages(allocation.address, size))
    std::memset(reinterpret_cast<void*>(allocation.address), 0, size);
}

void* allocate_zeros(void* context, size_t count, size_t item_size) noexcept {
  const NumpyRoute& route = route_of(context);
  size_t size;
  if (!__builtin_mul_overflow(count, item_size, &size) && route.serves(size)) {
    const std::optional<Allocation> allocation = take(route, size);
    if (allocation && allocation->address) clear_bytes(*allocation, size);
    if (allocation) return reinterpret_cast<void*>(allocation->address);
  }
  return route.next.calloc(route.next.ctx, count, item_size);
}

// The size that the memory was asked for with, or 0 if it did not come from this route.
size_t size_in(const NumpyRoute& route, void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return !address || address % kAlignment ? 0 : route.owner->heap->size_at(address);
}

void free_array(void* context, void* memory, size_t size) noexcept {
  const NumpyRoute& route = route_of(context);
  const auto address = reinterpret_cast<uintptr_t>(memory);
  // Give a large array's pages back to the OS, as `free` would, unless that size keeps coming back.
  if (route.for_ticks && size >= kAlwaysLazy && !route.owner->heap->is_inspected())
    if (const size_t own_size = size_in(route, memory);
        own_size && route.last_large_free.exchange(own_size) != own_size)
      give_back_pages(address, own_size);
  try {
    if (!address || address % kAlignment || !route.owner->heap->free_if_its_own(address))
      route.next.free(route.next.ctx, memory, size);
  } catch (...) {
    log_current_exception_later(route.explainer);
  }
}

// A block with room to spare is marked by its requested size, which is one byte short of aligned.
// An ordinary array of such a size only gets more leeway when it shrinks.
size_t with_room_to_spare(size_t size) {
  return round_up(size + size / 4, kAlignment) + kAlignment - 1;
}
bool has_room_to_spare(size_t size) { return size % kAlignment == kAlignment - 1; }

// An array that is resized again and again must not be copied each time. Where the app did not ask
// for a pool, the array goes to realloc, which moves pages. In a pool it gets room to spare.
void* resize_array(void* context, void* old, size_t size) noexcept {
  const NumpyRoute& route = route_of(context);
  const size_t old_size = size_in(route, old);
  // A route that serves every array in ticks is under a budget or the sanitizer, which an array
  // must not leave by being resized.
  const bool must_stay = old_size && route.smallest <= kSmallestArray;
  const bool in_pool = (!route.for_ticks || must_stay) && route.serves(size);
  if (!old_size && !in_pool) return route.next.realloc(route.next.ctx, old, size);
  const size_t most_waste =
      in_pool && has_room_to_spare(old_size) ? size / 4 + 2 * kAlignment : size / 32;
  if (size <= old_size && old_size - size <= most_waste) return old;

  void* memory = nullptr;
  if (in_pool && old_size) {
    const size_t wanted = size > old_size ? with_room_to_spare(size) : size;
    const auto allocation = take(route, wanted, WaitPolicy::none);
    memory = reinterpret_cast<void*>(allocation ? allocation->address : 0);
    if (!memory && size <= old_size) return old;  // a full pool must not fail an array that shrinks
  }
  if (!memory)
    memory = in_pool ? allocate_array(context, size) : route.next.malloc(route.next.ctx, size);
  if (!memory || !old) return memory;
  // The size of another allocator's block is not known, so it is first brought to the new one.
  void* const source = old_size ? old : route.next.realloc(route.next.ctx, old, size);
  if (!source) {
    free_array(context, memory, size);
    return nullptr;
  }
  std::memcpy(memory, source, old_size ? std::min(size, old_size) : size);
  free_array(context, source, size);
  return memory;
}

NumpyRoute* make_route(const Handle& handle, const PyDataMemAllocator& next) {
  auto* route = new NumpyRoute;
  route->table = {"holopool", 1, {route, allocate_array, allocate_zeros, resize_array, free_array}};
  route->next = next;
  route->owner = handle.owner;
  route->holder = handle.holder;
  route->explainer = shared_with_engine(handle.explainer);
  return route;
}

PyDataMem_Handler& table_of(nb::handle handler) {
  void* table = PyCapsule_GetPointer(handler.ptr(), "mem_handler");
  if (!table) throw nb::python_error();
  return *static_cast<PyDataMem_Handler*>(table);
}

// The current handler, skipping any routes of ours that have ended. An asyncio task keeps the
// handler that it started with.
nb::object live_handler() {
  nb::object handler = nb::steal(PyDataMem_GetHandler());
  for (;;) {
    const PyDataMemAllocator& table = table_of(handler).allocator;
    if (table.malloc != allocate_array || !route_of(table.ctx).ended) return handler;
    if (!route_of(table.ctx).next_handler) return handler;
    handler = nb::borrow(route_of(table.ctx).next_handler.get());
  }
}

void set_handler(nb::handle handler) {
  if (!nb::steal(PyDataMem_SetHandler(handler.ptr()))) throw nb::python_error();
}

// Every array keeps the capsule alive, and so the heap.
nb::object begin_numpy_route(const Handle& handle, size_t smallest) {
  const nb::object next = live_handler();
  NumpyRoute* route = make_route(handle, table_of(next).allocator);
  route->smallest = std::max(smallest, kSmallestArray);
  route->next_handler = shared_with_engine(next);
  const nb::capsule handler(&route->table, "mem_handler", [](void* table) noexcept {
    delete &route_of(static_cast<PyDataMem_Handler*>(table)->allocator.ctx);
  });
  set_handler(handler);
  return handler;
}

void end_numpy_route(nb::handle handler) {
  route_of(table_of(handler).allocator.ctx).ended = true;
  set_handler(live_handler());
  drop_references();
}

// Runs a PooledOperator's tick under the operator's label, and with its NumPy route if it has one.
class OperatorScope {
 public:
  OperatorScope(uint32_t holder, nb::object heap, size_t smallest)
      : holder_(holder), heap_(std::move(heap)), smallest_(smallest) {}

  void run(nb::handle process, nb::handle tick) {
    struct Named {
      ~Named() {
        running_operator = outer;
        drop_references();
      }
      const uint32_t outer;
    } const named{std::exchange(running_operator, holder_)};
    if (heap_.is_none()) return void(call_python(process, tick));
    if (ticking && !PyThreadState_Get()->context) return run_in_a_copied_context(process, tick);
    const nb::object handler = begin_numpy_route(nb::cast<const Handle&>(heap_), smallest_);
    try {
      call_python(process, tick);
    } catch (const nb::python_error&) {
      end_numpy_route(handler);
      throw;
    }
    end_numpy_route(handler);
  }

 private:
  // Holoscan gives each tick a thread state of its own, with no context. Setting a handler there
  // and back takes 5 µs, so each gets a copy of the first tick's context, and reopens its route.
  void run_in_a_copied_context(nb::handle process, nb::handle tick) {
    if (context_) {
      const nb::object copy = nb::steal(PyContext_Copy(context_.ptr()));
      if (!copy || PyContext_Enter(copy.ptr())) throw nb::python_error();
    } else {
      const nb::object handler = begin_numpy_route(nb::cast<const Handle&>(heap_), smallest_);
      route_ = &route_of(table_of(handler).allocator.ctx);
      context_ = nb::steal(PyContext_CopyCurrent());
      if (!context_) throw nb::python_error();
    }
    struct Open {
      ~Open() { route.ended = true; }
      NumpyRoute& route;
    } const open{*route_};
    route_->ended = false;
    call_python(process, tick);
  }

  const uint32_t holder_;
  const nb::object heap_;
  const size_t smallest_;
  nb::object context_;
  NumpyRoute* route_ = nullptr;  // kept alive by `context_`
};

// Every thread and tick starts with the default handler, and an app's own handler replaces it. The
// default handler's arrays may come from any earlier form of it, so each route hands on to the form
// before.
//
// A heap that serves every array keeps its own figures, so the count sees only what it hands on.
// One that serves only large arrays goes behind the count, so that NumPy has one set of figures.
void serve_numpy_in_ticks(const Handle& handle, size_t smallest) {
  PyDataMemAllocator& outermost = table_of(PyDataMem_DefaultHandler).allocator;
  PyDataMemAllocator& behind_the_count = count_arrays(outermost);
  const bool serves_every_array = smallest <= kSmallestArray;
  PyDataMemAllocator& table = serves_every_array ? outermost : behind_the_count;
  NumpyRoute* route = make_route(handle, table);
  route->for_ticks = true;
  route->smallest = std::max(smallest, kSmallestArray);
  table = route->table.allocator;
  if (!serves_every_array) count_arrays_from(handle.owner->heap, smallest);
}

// Returns None for memory that should become a CuPy array instead.
nb::object as_numpy_array(const Buffer& buffer, bool even_managed) {
  if (buffer.kind == Kind::device || (buffer.kind == Kind::managed && !even_managed))
    return nb::none();
  return explained(buffer.handle(), [&](Heap& heap) {
    const nb::object exported = capsule_of(buffer.make_export(true).release());
    if (buffer.size && heap.uses_cuda())
      LiveBlock(heap, buffer.address).wait_on_host(HostWait::for_cpu);
    npy_intp shape[32];
    const int axes = PyTuple_GET_SIZE(buffer.shape.ptr());
    for (int axis = 0; axis < axes; ++axis)
      shape[axis] = plain_count(PyTuple_GET_ITEM(buffer.shape.ptr(), axis));
    auto* const dtype =
        reinterpret_cast<PyArray_Descr*>(Py_NewRef(PyTuple_GET_ITEM(buffer.dtype.ptr(), 0)));
    void* const data = buffer.size ? reinterpret_cast<void*>(buffer.address) : exported.ptr();
    nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, nullptr,
                                                      data, NPY_ARRAY_CARRAY, nullptr));
    if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                        exported.inc_ref().ptr()))
      throw nb::python_error();
    return array;
  });
}

}  // namespace

nb::object array_by_its_interface(nb::handle object) {
  PyObject* const array = PyArray_FromInterface(object.ptr());
  if (!array) throw nb::python_error();
  return array == Py_NotImplemented ? nb::object() : nb::steal(array);
}

void bind_numpy_hook(nb::module_& module) {
  module.def("as_numpy_array", as_numpy_array);
  if (_import_array() < 0) throw nb::python_error();
  module.def("begin_numpy_route", begin_numpy_route);
  module.def("end_numpy_route", end_numpy_route);
  module.def("serve_numpy_in_ticks", serve_numpy_in_ticks);
  module.def("set_numpy_huge_pages", [](bool wanted) { numpy_wants_huge_pages = wanted; });
  nb::class_<OperatorScope>(module, "OperatorScope")
      .def(nb::init<uint32_t, nb::object, size_t>(), nb::arg(), nb::arg().none(), nb::arg())
      .def("run", &OperatorScope::run);
}

}  // namespace holopool::python
