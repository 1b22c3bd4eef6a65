#include "buffer.h"

#include <nanobind/stl/unique_ptr.h>

#include "arguments.h"
#include "engine/sanitizer/sanitizer.h"

namespace holopool::python {
namespace {

// The new Buffer owns nothing until its `freed` is cleared.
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
  buffer.alignment = alignment;
  buffer.freed = false;
  if (size && handle.heap->is_inspected()) describe_to_the_sanitizer(buffer);
  drop_references();
  return object;
}

void bind_buffer(nb::module_& module) {
  nb::class_<Export>(module, "Export")
      .def("may_have_unknown_readers", &Export::may_have_unknown_readers);

  nb::class_<Buffer>(module, "Buffer", nb::is_weak_referenceable())
      .def_prop_ro("ptr",
                   [](const Buffer& self) {
                     self.require_usable();
                     return self.address;
                   })
      .def_ro("nbytes", &Buffer::size)
      .def_ro("shape", &Buffer::shape)
      .def_ro("label", &Buffer::label)
      .def_ro("_dtype", &Buffer::dtype)
      .def_ro("_heap", &Buffer::handle_object)
      .def_ro("_alignment", &Buffer::alignment)
      .def_ro("_kind", &Buffer::kind)
      .def_rw("_kept_export", &Buffer::kept_export)
      .def_prop_ro("_device",
                   [](const Buffer& self) {
                     return self.handle().heap->uses_cuda() ? nb::cast(self.allocation.device)
                                                            : nb::none();
                   })
      .def_prop_ro("freed", &Buffer::is_freed)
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
