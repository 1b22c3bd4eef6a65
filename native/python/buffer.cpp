#include "buffer.h"

#include <nanobind/stl/unique_ptr.h>

#include "arguments.h"
#include "engine/live_block.h"
#include "engine/sanitizer/sanitizer.h"

namespace holopool::python {
namespace {

// It owns nothing until `freed` is cleared.
std::pair<nb::object, Buffer*> new_buffer(nb::handle handle, nb::object shape, nb::object dtype,
                                          nb::handle label, size_t size) {
  nb::object object = nb::inst_alloc(package.buffer_type);
  auto* buffer = new (nb::inst_ptr<Buffer>(object))
      Buffer{nb::borrow(handle), std::move(shape), std::move(dtype), nb::borrow(label), size};
  nb::inst_mark_ready(object);
  return {std::move(object), buffer};
}

nb::object make_view(const Buffer& whole, size_t offset, nb::object shape, nb::handle dtype) {
  whole.require_usable();
  nb::object type = read_dtype(dtype);
  const size_t size = read_shape(shape, item_size(type));
  if (offset > whole.size || size > whole.size - offset)
    throw Error(Fault::invalid_buffer,
                "a view of " + std::to_string(size) + " bytes at offset " + std::to_string(offset) +
                    " does not fit in a buffer of " + std::to_string(whole.size) + " bytes");

  auto [object, view] = new_buffer(whole.handle_object, shape, type, whole.label, size);
  view->allocation = whole.allocation;
  if (!size) view->allocation.block = nullptr;
  if (view->allocation.block) whole.handle().heap->add_owner(whole.allocation);
  view->address = size ? whole.address + offset : 0;
  view->kind = whole.kind;
  view->freed = false;
  return object;
}

[[gnu::noinline]] void describe_to_the_sanitizer(const Buffer& buffer) {
  const std::string shape = nb::repr(buffer.shape).c_str();
  sanitizer::Sanitizer::instance().describe({buffer.address, buffer.size}, shape);
}

struct HostView {
  std::unique_ptr<Export> exported;
  std::vector<Py_ssize_t> shape, strides;
};

void fill_host_view(const Buffer& buffer, Py_buffer& view, int flags) {
  if (buffer.kind == Kind::device)
    throw nb::buffer_error("the CPU cannot read device memory; use the allocator's copy()");
  auto host = std::make_unique<HostView>(HostView{buffer.make_export(true), {}, {}});
  if (buffer.size) LiveBlock(*buffer.handle().heap, buffer.address).wait_on_host(HostWait::for_cpu);

  for (nb::handle length : buffer.shape) host->shape.push_back(nb::cast<Py_ssize_t>(length));
  host->strides.resize(host->shape.size());
  Py_ssize_t stride = item_size(buffer.dtype);
  for (size_t axis = host->shape.size(); axis--; stride *= host->shape[axis])
    host->strides[axis] = stride;

  const auto wants = [flags](int flag) { return (flags & flag) == flag; };
  if (wants(PyBUF_F_CONTIGUOUS) && host->shape.size() > 1)
    throw nb::buffer_error("a Buffer is in C order");
  char* const format = PyBytes_AS_STRING(PyTuple_GET_ITEM(buffer.dtype.ptr(), 2));
  if (wants(PyBUF_FORMAT) && !*format)
    throw nb::buffer_error("the buffer protocol has no format for this dtype; use array()");
  view = {};
  view.buf = buffer.size ? reinterpret_cast<void*>(buffer.address) : host.get();
  view.len = buffer.size;
  view.itemsize = item_size(buffer.dtype);
  view.ndim = wants(PyBUF_ND) ? host->shape.size() : 1;
  if (wants(PyBUF_FORMAT)) view.format = format;
  if (wants(PyBUF_ND)) view.shape = host->shape.data();
  if (wants(PyBUF_STRIDES)) view.strides = host->strides.data();
  view.internal = host.release();
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    const Buffer& buffer = nb::cast<const Buffer&>(nb::handle(self));
    explained(buffer.handle(), [&](Heap&) { fill_host_view(buffer, *view, flags); });
    view->obj = nb::borrow(self).release().ptr();
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

void release_buffer(PyObject*, Py_buffer* view) {
  delete static_cast<HostView*>(view->internal);
  drop_references();
}

}  // namespace

void Buffer::require_usable() const {
  if (freed)
    throw Error(Fault::invalid_buffer, "this buffer was already freed; allocate a new one");
  handle().heap->require_current(allocation);
}

std::unique_ptr<Export> Buffer::make_export(bool unknown_readers) const {
  require_usable();
  return std::make_unique<Export>(handle().owner->heap, allocation, unknown_readers);
}

nb::object allocate_buffer(nb::handle self, nb::handle shape_argument, nb::handle dtype,
                           nb::handle stream, nb::handle memory, nb::handle alignment_argument,
                           nb::handle label, WaitPolicy wait_policy) {
  const Handle& handle = *nb::inst_ptr<Handle>(self);
  nb::object type = read_dtype(dtype), shape = nb::borrow(shape_argument);
  const size_t size = read_shape(shape, item_size(type));
  size_t alignment = kAlignment;
  if (!alignment_argument.is_none())
    alignment = std::max(alignment,
                         nb::cast<size_t>(call_python(package.to_alignment, alignment_argument)));
  if (!label.is_none() && !PyUnicode_CheckExact(label.ptr()))
    throw nb::type_error("label must be a str, such as \"input\"");
  const std::optional<Kind> kind = read_kind(memory);

  auto [object, pointer] = new_buffer(self, std::move(shape), std::move(type), label, size);
  Buffer& buffer = *pointer;
  explained(handle, [&](Heap& heap) {
    if (size) {
      buffer.allocation = heap.allocate({kind, size + alignment - kAlignment, read_stream(stream),
                                         handle.holder, Lease::buffer, wait_policy});
    } else {
      if (!stream.is_none()) read_stream_handle(stream);
      buffer.allocation = heap.allocate_nothing(kind);
    }
  });
  buffer.kind = buffer.allocation.kind;
  buffer.address = (buffer.allocation.address + alignment - 1) & ~(alignment - 1);
  buffer.freed = false;
  if (size && handle.heap->is_inspected()) describe_to_the_sanitizer(buffer);
  drop_references();
  return object;
}

void bind_buffer(nb::module_& module) {
  nb::class_<Export>(module, "Export")
      .def("may_have_unknown_readers", &Export::may_have_unknown_readers);

  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                                {0, nullptr}};
  nb::class_<Buffer>(module, "Buffer", nb::type_slots(slots), nb::is_weak_referenceable())
      .def_prop_ro("ptr", [](const Buffer& self) { return self.require_usable(), self.address; })
      .def_ro("nbytes", &Buffer::size)
      .def_ro("shape", &Buffer::shape)
      .def_ro("label", &Buffer::label)
      .def_ro("_dtype", &Buffer::dtype)
      .def_ro("_heap", &Buffer::handle_object)
      .def_ro("_kind", &Buffer::kind)
      .def_rw("_kept_export", &Buffer::kept_export)
      .def_prop_ro("_device",
                   [](const Buffer& self) {
                     return self.handle().heap->uses_cuda() ? nb::cast(self.allocation.device)
                                                            : nb::none();
                   })
      .def_prop_ro("freed",
                   [](const Buffer& self) {
                     return self.freed ||
                            self.allocation.generation != self.handle().heap->generation();
                   })
      .def("free",
           [](Buffer& self) {
             if (self.freed) self.require_usable();
             self.let_go();
             drop_references();
           })
      .def("_view", make_view)
      .def("_export", &Buffer::make_export)
      .def("_capsule", dlpack_capsule);
  bind_unordered(module);
}

}  // namespace holopool::python
