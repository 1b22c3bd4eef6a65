// Binds Heap and SharedCap for Python. It reads a heap's config from a Python object, and turns the
// engine's exceptions into errors that the allocator's explainer has worded.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "buffer.h"
#include "engine/heap/other_heaps.h"
#include "engine/sanitizer/sanitizer.h"
#include "signals.h"

namespace holopool::python {
namespace {

using namespace nb::literals;

template <typename T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// Heaps drop their references to the cap on threads with no GIL, so Python must not own the cap
// itself. Its object holds one more reference.
struct SharedCapHandle {
  std::shared_ptr<SharedCap> cap;
};

size_t limit_of(nb::handle object) {
  return field<std::optional<size_t>>(object, "limit").value_or(kUnlimited);
}

// From holopool._config.heap_config.HeapConfig.
HeapConfig read_config(nb::handle described) {
  HeapConfig config;
  config.cuda = field<bool>(described, "cuda");
  config.pinned_serves_system = field<bool>(described, "pinned_serves_system");
  config.device = field<std::optional<int>>(described, "device");
  if (!config.cuda) config.device = config.device.value_or(0);
  config.limit = limit_of(described);
  config.unknown_readers = field<UnknownReaders>(described, "unknown_readers");
  config.wait_timeout = field<double>(described, "wait_timeout");
  config.wait_when_exhausted = field<bool>(described, "wait_when_exhausted");
  config.raise_cap_on_failure = field<bool>(described, "raise_cap_on_failure");
  if (field<bool>(described, "sanitize")) config.inspector = sanitizer::Sanitizer::for_a_heap();
  if (const nb::object shared = described.attr("shared"); !shared.is_none())
    config.shared = nb::cast<SharedCapHandle&>(shared).cap;
  for (nb::handle each : described.attr("subheaps")) {
    SubheapConfig& subheap = config.subheaps.emplace_back();
    subheap.kind = field<Kind>(each, "kind");
    subheap.initial = field<size_t>(each, "initial");
    subheap.limit = limit_of(each);
    subheap.release_threshold = field<size_t>(each, "release_threshold");
    subheap.release_delay = field<double>(each, "release_delay");
    subheap.block_size = field<size_t>(each, "block_size");
    subheap.fixed = field<bool>(each, "fixed");
    subheap.direct = field<bool>(each, "direct");
    subheap.alignment = field<size_t>(each, "alignment");
    subheap.source = {field<SourceType>(each, "source"),
                      field<bool>(each, "portable"),
                      field<bool>(each, "write_combined"),
                      field<bool>(each, "read_mostly"),
                      field<std::optional<int>>(each, "preferred_location"),
                      config.inspector || field<bool>(described, "addresses_only")};
  }
  return config;
}

uintptr_t allocate_pointer(const Handle& self, nb::handle size, nb::handle kind, nb::handle stream,
                           bool direct) {
  Request request{read_kind(kind), read_size(size), {}, self.holder};
  request.direct = direct;
  const uintptr_t address = explained(self, [&](Heap& heap) {
    if (!request.size) return heap.allocate_nothing(request.kind).address;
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

// Wraps a Python callback so that the engine can call it and drop it on any thread. Its errors must
// not fail the request.
auto engine_callback(nb::object callback, const char* role) {
  return [shared = shared_with_engine(std::move(callback)), role](const auto&... figures) {
    if (!may_call_python()) return;
    const WithGil gil;
    try {
      call_python(shared.get(), describe(figures)...);
    } catch (nb::python_error& error) {
      pass_on(error, role);
    }
  };
}

void watch_pressure(const Handle& self, PressureWatch::Alarms alarms, nb::object callback) {
  const auto call = engine_callback(callback, "a memory pressure callback");
  const auto on_pressure = [call] { in_library_hook ? run_later(call) : call(); };
  self.heap->locked()->pressure.watch(alarms, on_pressure);
}

void call_before_failing(const Handle& self, nb::object callback) {
  const auto call = engine_callback(callback, "a memory pressure callback");
  self.heap->locked()->on_last_chance = [call] {
    if (!in_library_hook) call();
  };
}

bool give_last_chance(const Handle& self, Kind kind) {  // for a poller that has been refused
  return explained(self, [&](Heap& heap) {
    Heap::Locked parts = heap.locked();
    Wait wait(parts->sleepers, parts.lock);
    return run_pressure_callbacks(parts.parts, parts->subheaps.for_kind(kind), false, wait);
  });
}

void log_long_waits(Heap& heap, nb::handle explainer) {
  const auto log = engine_callback(explainer.attr("log_long_wait"), "logging a long wait");
  heap.locked()->on_long_wait = [log](const Exhausted& state) {
    if (!in_library_hook) return log(state);
    fprintf(stderr,
            "holopool: a request for %zu bytes has waited %.1f s for GPU work on freed memory. "
            "Look for a stalled stream, or raise the pool's max size\n",
            state.size, state.waited);
  };
}

// Binds a function that runs under the heap's lock, and that must therefore touch no Python object.
template <typename Result, typename... Arguments>
auto locked(Result (*function)(HeapParts&, Arguments...)) {
  return [function](const Handle& self, Arguments... arguments) {
    return explained(self, [&](Heap& heap) { return function(heap.locked().parts, arguments...); });
  };
}

void note_tick_needs(HeapParts& parts) { parts.listeners.set(parts.tick_needs, true); }
auto tick_needs(HeapParts& parts, Kind kind) { return parts.tick_needs.seen(kind); }
size_t largest_possible(HeapParts& parts, Kind kind) {
  return parts.subheaps.largest_possible(parts.subheaps.for_kind(kind));
}
size_t in_use(HeapParts& parts, Kind kind) { return parts.ledger.sum_of(kind, &Counts::in_use); }
// The bytes of device memory that are in use and reserved there.
std::array<size_t, 2> use_of_device(HeapParts& parts, int device) {
  std::array<size_t, 2> use{};
  for (const Subheap* subheap : parts.subheaps) {
    if (subheap->device != device || subheap->config.kind != Kind::device) continue;
    use[0] += subheap->counts.in_use.now;
    use[1] += subheap->counts.reserved.now;
  }
  return use;
}
size_t cpp_blocks(HeapParts& parts) { return parts.cpp_blocks; }
Snapshot snapshot(HeapParts& parts, bool thorough) { return parts.subheaps.snapshot(thorough); }
void reset_peaks(HeapParts& parts) { parts.ledger.reset_peaks(); }
void arm(HeapParts& parts, uint32_t owner) { parts.reservations.arm(owner); }
void disarm(HeapParts& parts, uint32_t owner) { parts.reservations.disarm(owner); }
size_t add_reservation(const Handle& self, Kind kind, size_t size, uint32_t owner,
                       Claimant claimant) {
  return self.heap->add_reservation({kind, size, owner, claimant});
}
void count_failure(HeapParts& parts, Kind kind, size_t size) {  // for a poller that gives up
  parts.ledger.failed(parts.subheaps.for_kind(kind).counts, size, 0);
}
bool raise_cap(HeapParts& parts, Kind kind, size_t size) {  // for a poller about to give up
  return parts.subheaps.raise_cap(parts.subheaps.for_kind(kind), size);
}
size_t activity(HeapParts& parts) {
  size_t sum = 0;
  for (const Subheap* subheap : parts.subheaps)
    sum += subheap->counts.allocations + subheap->counts.frees + subheap->counts.set_aside;
  return sum;
}
// A poller is refused often, so only its last refusal is worded. Returns the fields of a `Refused`.
nb::object refusal_of_reservation(const Handle& self, size_t number) {
  return explained(self, [&](Heap& heap) -> nb::object {
    try {
      heap.fill_reservation(number);
      return nb::none();
    } catch (const Exhausted& error) {
      const auto worded = [self, error] { explained(self, [&](Heap&) { throw error; }); };
      return nb::make_tuple(error.size, error.hopeless, error.cause == Exhausted::Cause::pending,
                            nb::cpp_function(worded));
    }
  });
}
void validate(HeapParts& parts) {
  for (Subheap* subheap : parts.subheaps) subheap->validate();
}

}  // namespace

void bind_heap(nb::module_& module) {
  module.def("activity_of", [](nb::tuple heaps) {
    size_t sum = 0;
    for (nb::handle each : heaps) {
      const Heap::Locked parts = nb::cast<Handle&>(each).heap->locked();
      sum += activity(parts.parts);
      for (const Subheap* subheap : parts->subheaps) sum += subheap->counts.failures;
    }
    return sum;
  });
  const auto empty = [](WaitPolicy wait_policy) {
    return [wait_policy](nb::handle_t<Handle> self, nb::handle shape, nb::handle dtype,
                         nb::handle stream, nb::handle memory, nb::handle alignment,
                         nb::handle label) {
      return allocate_buffer(self, shape, dtype, stream, memory, alignment, label, wait_policy);
    };
  };
  nb::class_<SharedCapHandle>(module, "SharedCap")
      .def("__init__",
           [](SharedCapHandle* self, size_t limit, bool counts_host_memory) {
             new (self) SharedCapHandle{std::make_shared<SharedCap>(limit, counts_host_memory)};
           })
      .def_prop_ro("limit", [](const SharedCapHandle& self) { return self.cap->cap.limit; })
      .def("counts", [](const SharedCapHandle& self, Kind kind) { return self.cap->counts(kind); })
      .def("snapshot", [](const SharedCapHandle& self) {
        const auto locked_snapshot = [&] {
          const HeapLock lock(self.cap->lock);
          return self.cap->snapshot();
        };
        return describe(locked_snapshot());
      });

  nb::class_<Handle> heap(module, "Heap");
  for (const auto& [name, wait_policy] : {std::pair{"empty", WaitPolicy::by_policy},
                                          {"empty_unless_full", WaitPolicy::pending_only},
                                          {"empty_at_once", WaitPolicy::none}})
    heap.def(name, empty(wait_policy), "shape"_a.none(), "dtype"_a.none() = "uint8", nb::kw_only(),
             "stream"_a = nb::none(), "memory"_a = nb::none(), "alignment"_a = nb::none(),
             "label"_a = nb::none());

  bind_fast<allocate_async>(heap, "allocate_async", "size"_a);
  bind_fast<free_async>(heap, "free_async", "pointer"_a);

  heap.def("__init__",
           [](Handle* self, nb::handle described, nb::object explainer) {
             auto owner = std::make_shared<Owner>(read_config(described));
             log_long_waits(*owner->heap, explainer);
             new (self) Handle{owner, owner->heap.get(), 0, std::move(explainer)};
           })
      .def("share",
           [](const Handle& self, uint32_t holder) {
             return Handle{self.owner, self.heap, holder, self.explainer};
           })
      .def("observer",
           [](const Handle& self) {
             return Handle{std::make_shared<Owner>(self.owner->heap), self.heap, 0, self.explainer};
           })
      .def("configure", [](const Handle& self,
                           nb::handle described) { self.heap->configure(read_config(described)); })
      .def("limit_as", [](const Handle& self,
                          nb::handle described) { self.heap->limit_as(read_config(described)); })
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
      .def("start", forward(&Heap::start))
      .def("stop", forward(&Heap::stop))
      .def("trim", forward(&Heap::trim))
      .def("trim_without_waiting", forward(&Heap::trim_without_waiting))
      .def("reset", forward(&Heap::reset))
      .def("close", forward(&Heap::close))
      .def("is_available", forward(&Heap::is_available))
      .def("has_room_for", forward(&Heap::has_room_for))
      .def("has_shared_room_for", forward(&Heap::has_shared_room_for))
      .def("raise_cap", locked(raise_cap))
      .def("note_tick_needs", locked(note_tick_needs))
      .def("tick_needs", locked(tick_needs))
      .def("largest_possible", locked(largest_possible))
      .def("in_use", locked(in_use))
      .def("use_of_device", locked(use_of_device))
      .def("cpp_blocks", locked(cpp_blocks))
      .def("reset_peaks", locked(reset_peaks))
      .def("trace_as", forward(&Heap::trace_as))
      .def("count_failure", locked(count_failure))
      .def("validate", locked(validate))
      .def("add_reservation", add_reservation)
      .def("arm_reservations", locked(arm))
      .def("disarm_reservations", locked(disarm))
      .def("refusal_of_reservation", refusal_of_reservation)
      .def("activity", locked(activity))
      .def("cancel_reservation", forward(&Heap::cancel_reservation))
      .def("watch_pressure", watch_pressure)
      .def("call_before_failing", call_before_failing)
      .def("give_last_chance", give_last_chance)
      .def(
          "snapshot",
          [](const Handle& self, bool thorough) {
            return describe(locked(snapshot)(self, thorough));
          },
          "thorough"_a = true)
      .def_prop_ro("closed", [](const Handle& self) { return self.heap->closed(); })
      .def_prop_ro("device", [](const Handle& self) {
        return self.heap->uses_cuda() ? std::optional(self.heap->device()) : std::nullopt;
      });
}

}  // namespace holopool::python
