#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "arguments.h"
#include "buffer.h"

namespace holopool::python {
namespace {

using namespace nb::literals;

template <typename T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

size_t limit_of(nb::handle object) {
  return field<std::optional<size_t>>(object, "limit").value_or(kUnlimited);
}

// From holopool._layout.Layout.
HeapConfig read_config(nb::handle layout) {
  HeapConfig config;
  config.cuda = field<bool>(layout, "cuda");
  config.pinned_serves_system = field<bool>(layout, "pinned_serves_system");
  config.device = field<std::optional<int>>(layout, "device");
  if (!config.cuda) config.device = config.device.value_or(0);
  config.limit = limit_of(layout);
  config.unknown_readers = UnknownReaders(field<int>(layout, "unknown_readers"));
  config.release_delay = field<double>(layout, "release_delay");
  config.wait_timeout = field<double>(layout, "wait_timeout");
  config.wait_when_exhausted = field<bool>(layout, "wait_when_exhausted");
  for (nb::handle each : layout.attr("pools")) {
    PoolConfig& pool = config.pools.emplace_back();
    pool.kind = Kind(field<int>(each, "kind"));
    pool.initial = field<size_t>(each, "initial");
    pool.limit = limit_of(each);
    pool.release_threshold = field<size_t>(each, "release_threshold");
    pool.block_size = field<size_t>(each, "block_size");
    pool.fixed = field<bool>(each, "fixed");
    pool.direct = field<bool>(each, "direct");
    pool.limits_blocks = field<bool>(each, "limits_blocks");
    pool.alignment = field<size_t>(each, "alignment");
    pool.source = {SourceType(field<int>(each, "source")),
                   field<bool>(each, "portable"),
                   field<bool>(each, "write_combined"),
                   field<bool>(each, "read_mostly"),
                   field<std::optional<int>>(each, "preferred_location"),
                   field<bool>(layout, "addresses_only")};
  }
  return config;
}

uintptr_t allocate_pointer(const Handle& self, nb::handle size, nb::handle kind, nb::handle stream,
                           bool direct) {
  Request request{read_kind(kind), read_size(size), {}, self.holder};
  request.direct = direct;
  const uintptr_t address = explained(self, [&](Heap& heap) {
    if (!request.size) return heap.grant_nothing(request.kind).address;
    request.stream = read_stream(stream);
    return heap.allocate(request).address;
  });
  drop_references();
  return address;
}

void free_pointer(const Handle& self, nb::handle pointer, nb::handle stream) {
  const uintptr_t address = read_address(pointer);
  if (!address) return;
  // The stream is done with before this returns, so nothing needs to keep it alive.
  const StreamArgument on{!stream.is_none(),
                          stream.is_none() ? nullptr : read_stream_handle(stream)};
  explained(self, [&](Heap& heap) { heap.free(address, on, Lease::pointer); });
  drop_references();
}

nb::object allocate_async(const Handle& self, nb::handle size, nb::handle stream) {
  return nb::int_(allocate_pointer(self, size, Py_None, stream, false));
}

nb::object free_async(const Handle& self, nb::handle pointer, nb::handle stream) {
  free_pointer(self, pointer, stream);
  return nb::none();
}

// Makes `heap.name` a built-in function, which the interpreter calls without nanobind's dispatch.
// Keywords and wrong counts still go through that, in `heap._name`.
template <nb::object (*Method)(const Handle&, nb::handle, nb::handle)>
void bind_fast(nb::class_<Handle>& heap, const char* name, const nb::arg& first) {
  static const std::string general = std::string("_") + name;
  heap.def(general.c_str(), Method, nb::arg(first).none(), "stream"_a.none());

  const auto call = +[](PyObject* self, PyObject* const* given, Py_ssize_t count,
                        PyObject* keywords) -> PyObject* {
    try {
      if (count == 2 && !keywords)
        return Method(*nb::inst_ptr<Handle>(self), given[0], given[1]).release().ptr();
      return PyObject_Vectorcall(nb::getattr(self, general.c_str()).ptr(), given, count, keywords);
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef definition{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)),
                                METH_FASTCALL | METH_KEYWORDS, nullptr};
  heap.attr(name) = nb::steal(PyDescr_NewMethod((PyTypeObject*)heap.ptr(), &definition));
}

// Binds a method of Heap, with its errors explained.
template <typename Result, typename... Arguments>
auto forward(Result (Heap::*method)(Arguments...)) {
  return [method](const Handle& self, Arguments... arguments) {
    return explained(self, [&](Heap& heap) { return (heap.*method)(arguments...); });
  };
}

// For the engine to call and to drop, on any thread. Its errors must not fail the request.
auto engine_callback(nb::object callback, const char* role) {
  const std::shared_ptr<PyObject> shared(callback.release().ptr(),
                                         [](PyObject* object) { host.drop(object); });
  return [shared, role](const auto&... figures) {
    if (!may_call_python()) return;
    nb::gil_scoped_acquire gil;
    try {
      nb::handle(shared.get())(describe(figures)...);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(role);
    }
  };
}

void watch_pressure(const Handle& self, std::array<size_t, kKinds + 1> alarms,
                    nb::object callback) {
  self.heap->watch_pressure(alarms, engine_callback(callback, "a memory pressure callback"));
}

void log_long_waits(Heap& heap, nb::handle explainer) {
  const auto log = engine_callback(explainer.attr("log_long_wait"), "logging a long wait");
  heap.watch_long_waits([log](const Exhausted& state) {
    if (!in_library_hook) return log(state);
    fprintf(stderr,
            "holopool: a request for %zu bytes has waited %.1f s for GPU work on freed memory. "
            "Look for a stalled stream, or raise the pool's max size\n",
            state.size, state.waited);
  });
}

// Applies `call` to the heap that has a live block around the address, if there is one.
template <typename Call>
bool in_any_heap(Call call) {
  for (const auto& heap : Heap::all())
    if (call(*heap)) return true;
  return false;
}

void bind_blocks_by_address(nb::module_& module) {
  module.def("find", [](uintptr_t address) -> nb::object {
    std::optional<Extent> found;
    if (!in_any_heap([&](Heap& heap) { return (found = heap.find(address)).has_value(); }))
      return nb::none();
    return nb::make_tuple(found->address, found->size, int(found->kind),
                          found->cuda ? nb::cast(found->device) : nb::none(), found->subdivided,
                          found->device_address);
  });
  module.def("name_stream", [](uintptr_t address, nb::handle stream) {
    const StreamArgument argument = read_stream(stream);
    nb::object unclaimed = nb::steal(static_cast<PyObject*>(argument.keepalive));
    const bool found = in_any_heap([&](Heap& heap) { return heap.name_stream(address, argument); });
    if (found) unclaimed.release();
    drop_references();
    return found;
  });
  for (const auto& [name, method] :
       {std::pair{"mark_stream", &Heap::mark_stream}, {"make_follow", &Heap::make_follow}})
    module.def(
        name,
        [method = method](uintptr_t address, nb::handle stream, std::optional<int> device) {
          void* handle = read_stream_handle(stream);
          return in_any_heap([&](Heap& heap) { return (heap.*method)(address, handle, device); });
        },
        "address"_a, "stream"_a, "device"_a = nb::none());
  nb::enum_<HostWait>(module, "HostWait")
      .value("queued", HostWait::queued)
      .value("for_cpu", HostWait::for_cpu)
      .value("all_named", HostWait::all_named);
  module.def("wait_on_host", [](uintptr_t address, HostWait wait) {
    return in_any_heap([&](Heap& heap) { return heap.wait_on_host(address, wait); });
  });
  module.def("pass_to", [](uintptr_t address, uint32_t holder, bool kept) {
    return in_any_heap([&](Heap& heap) { return heap.pass_to(address, holder, kept); });
  });
  module.def("forget_stream", [](nb::handle stream) {
    void* handle = read_stream_handle(stream);
    for (const auto& heap : Heap::all()) heap->forget_stream(handle);
    drop_references();
  });
  module.def("grant_access", [](uintptr_t address, int peer) {
    return in_any_heap([&](Heap& heap) { return heap.grant_access(address, peer); });
  });
  module.def("swap_running_operator",
             [](uint32_t id) { return std::exchange(running_operator, id); });
}

}  // namespace

void bind_heap(nb::module_& module) {
  const auto empty = [](Patience patience) {
    return
        [patience](nb::handle_t<Handle> self, nb::handle shape, nb::handle dtype, nb::handle stream,
                   nb::handle memory, nb::handle alignment, nb::handle label) {
          return allocate_buffer(self, shape, dtype, stream, memory, alignment, label, patience);
        };
  };
  nb::class_<Handle> heap(module, "Heap");
  for (const auto& [name, patience] : {std::pair{"empty", Patience::by_policy},
                                       {"empty_unless_full", Patience::pending_only},
                                       {"empty_at_once", Patience::none}})
    heap.def(name, empty(patience), "shape"_a.none(), "dtype"_a.none() = "uint8", nb::kw_only(),
             "stream"_a = nb::none(), "memory"_a = nb::none(), "alignment"_a = nb::none(),
             "label"_a = nb::none());

  bind_fast<allocate_async>(heap, "allocate_async", "size"_a);
  bind_fast<free_async>(heap, "free_async", "pointer"_a);

  heap.def("__init__",
           [](Handle* self, nb::handle layout, nb::object explainer) {
             auto owner = std::make_shared<Owner>(read_config(layout));
             log_long_waits(*owner->heap, explainer);
             new (self) Handle{owner, owner->heap.get(), 0, std::move(explainer)};
           })
      .def("share",
           [](const Handle& self, uint32_t holder) {
             return Handle{self.owner, self.heap, holder, self.explainer};
           })
      .def("configure",
           [](const Handle& self, nb::handle layout) { self.heap->configure(read_config(layout)); })
      .def(
          "allocate",
          [](const Handle& self, nb::handle size, nb::handle type) {
            return allocate_pointer(self, size, type, Py_None, false);
          },
          "size"_a.none(), "type"_a = nb::none())
      .def(
          "allocate_direct",
          [](const Handle& self, nb::handle size, nb::handle kind) {
            return allocate_pointer(self, size, kind, Py_None, true);
          },
          "size"_a.none(), "kind"_a.none())
      .def(
          "free",
          [](const Handle& self, nb::handle pointer) { free_pointer(self, pointer, Py_None); },
          "pointer"_a.none())
      .def(
          "is_available",
          [](const Handle& self, nb::handle size, nb::handle kind) {
            return explained(self, [&](Heap& heap) {
              return heap.is_available(read_kind(kind), read_size(size), false);
            });
          },
          "size"_a.none(), "kind"_a.none())
      .def(
          "largest_possible",
          [](const Handle& self, nb::handle kind) {
            return explained(self,
                             [&](Heap& heap) { return heap.largest_possible(read_kind(kind)); });
          },
          "kind"_a.none())
      .def(
          "add_ticket",
          [](const Handle& self, nb::handle kind, size_t size, uint32_t owner, int bearer) {
            return explained(self, [&](Heap& heap) {
              return heap.add_ticket(read_kind(kind), size, owner, Bearer(bearer));
            });
          },
          "kind"_a.none(), "size"_a, "owner"_a, "bearer"_a)
      .def(
          "count_failure",
          [](const Handle& self, nb::handle kind, size_t size) {
            self.heap->count_failure(read_kind(kind), size);
          },
          "kind"_a.none(), "size"_a)
      .def("in_use",
           [](const Handle& self, nb::handle kind) { return self.heap->in_use(*read_kind(kind)); })
      .def("fill_ticket", forward(&Heap::fill_ticket))
      .def("arm_tickets", forward(&Heap::arm_tickets))
      .def("disarm_tickets", forward(&Heap::disarm_tickets))
      .def("start", forward(&Heap::start))
      .def("stop", forward(&Heap::stop))
      .def("trim", forward(&Heap::trim))
      .def("trim_without_waiting", forward(&Heap::trim_without_waiting))
      .def("reset", forward(&Heap::reset))
      .def("close", forward(&Heap::close))
      .def("reset_peaks", forward(&Heap::reset_peaks))
      .def("foreign_blocks", forward(&Heap::foreign_blocks))
      .def("trace_as", forward(&Heap::trace_as))
      .def("validate", forward(&Heap::validate))
      .def("watch_pressure", watch_pressure)
      .def("snapshot", [](const Handle& self) { return describe(self.heap->snapshot()); })
      .def("first_stream",
           [](const Handle& self, uintptr_t address) -> std::optional<uintptr_t> {
             const std::optional<void*> stream = self.heap->first_stream(address);
             return stream ? std::optional(reinterpret_cast<uintptr_t>(*stream)) : std::nullopt;
           })
      .def_prop_ro("closed", [](const Handle& self) { return self.heap->closed(); })
      .def_prop_ro("device", [](const Handle& self) {
        return self.heap->uses_cuda() ? std::optional(self.heap->device()) : std::nullopt;
      });

  bind_blocks_by_address(module);
}

}  // namespace holopool::python
