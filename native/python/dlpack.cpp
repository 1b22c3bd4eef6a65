// DLPack capsules, in the layouts of versions 0.8 and 1.0. A consumer may outlive the Buffer and
// may drop its tensor on any thread. So each capsule holds its own export of the block, and its
// deleter needs no GIL. The stream rules are in _memory/buffer.py.
#include <dlpack/dlpack.h>

#include "arguments.h"
#include "buffer.h"

namespace holopool::python {
namespace {

template <typename Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <typename Managed>
struct Loan {
  Managed managed;
  std::unique_ptr<Export> exported;
  std::vector<int64_t> shape, strides;
};

template <typename Managed>
nb::object make_capsule(const Buffer& buffer, uintptr_t address, int device_type, int device_id,
                        Managed managed) {
  std::unique_ptr<Loan<Managed>> loan(new Loan<Managed>{managed, buffer.make_export(true), {}, {}});
  for (nb::handle length : buffer.shape) loan->shape.push_back(nb::cast<int64_t>(length));
  loan->strides.resize(loan->shape.size());
  int64_t stride = 1;
  for (size_t axis = loan->shape.size(); axis--; stride *= loan->shape[axis])
    loan->strides[axis] = stride;

  const DLDataType type{nb::cast<uint8_t>(buffer.dtype[2]), uint8_t(8 * item_size(buffer.dtype)),
                        1};
  loan->managed.dl_tensor = {reinterpret_cast<void*>(address),
                             {DLDeviceType(device_type), device_id},
                             int32_t(loan->shape.size()),
                             type,
                             loan->shape.data(),
                             loan->strides.data(),
                             0};
  loan->managed.manager_ctx = loan.get();
  loan->managed.deleter = [](Managed* self) {
    delete static_cast<Loan<Managed>*>(self->manager_ctx);
  };

  PyObject* capsule = PyCapsule_New(&loan->managed, kCapsuleName<Managed>, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, kCapsuleName<Managed>))
      return;  // a consumer renamed it, and owns it
    auto* unconsumed = static_cast<Managed*>(PyCapsule_GetPointer(self, kCapsuleName<Managed>));
    unconsumed->deleter(unconsumed);
  });
  if (!capsule) throw nb::python_error();
  static_cast<void>(loan.release());
  return nb::steal(capsule);
}

}  // namespace

nb::object dlpack_capsule(const Buffer& buffer, uintptr_t address, int device_type, int device_id,
                          bool versioned) {
  DLManagedTensorVersioned with_version{};
  const bool is_float8 = nb::cast<int>(buffer.dtype[2]) > kDLBool;  // the only types newer than 1.0
  with_version.version = {DLPACK_MAJOR_VERSION, is_float8};
  return versioned ? make_capsule(buffer, address, device_type, device_id, with_version)
                   : make_capsule(buffer, address, device_type, device_id, DLManagedTensor{});
}

void bind_unordered(nb::module_& module) {
  // A buffer for a consumer that is told of its stream in another way, and so needs no ordering.
  struct Unordered {
    nb::object source;
    DLDevice device() const {
      constexpr DLDeviceType kTypes[] = {kDLCUDAHost, kDLCUDA, kDLCPU, kDLCUDAManaged};  // by Kind
      const Buffer& buffer = *nb::inst_ptr<Buffer>(source);
      const bool on_device = buffer.kind == Kind::device || buffer.kind == Kind::managed;
      return {kTypes[size_t(buffer.kind)], on_device ? buffer.allocation.device : 0};
    }
  };
  // Wraps each Buffer in a dict. Returns None unless all keys are names, and all values are Buffers
  // of dtypes that Holoscan 4's tensors can have.
  module.def(
      "all_unordered",
      [](nb::handle message) -> nb::object {
        if (!PyDict_CheckExact(message.ptr())) return nb::none();
        nb::dict result;
        for (const auto [name, value] : nb::borrow<nb::dict>(message)) {
          if (!PyUnicode_Check(name.ptr()) || !nb::isinstance<Buffer>(value)) return nb::none();
          const int64_t code =
              plain_count(PyTuple_GET_ITEM(nb::inst_ptr<Buffer>(value)->dtype.ptr(), 2));
          if (code != kDLInt && code != kDLUInt && code != kDLFloat && code != kDLComplex)
            return nb::none();
          result[name] = Unordered{nb::borrow(value)};
        }
        return result;
      },
      nb::arg().none());
  nb::class_<Unordered>(module, "Unordered")
      .def("__init__",
           [](Unordered* self, nb::handle_t<Buffer> source) {
             new (self) Unordered{nb::borrow(source)};
           })
      .def_ro("source", &Unordered::source)
      .def("__dlpack_device__",
           [](const Unordered& self) {
             return nb::make_tuple(int(self.device().device_type), self.device().device_id);
           })
      .def("__dlpack__", [](const Unordered& self, nb::kwargs) {
        const Buffer& buffer = *nb::inst_ptr<Buffer>(self.source);
        const DLDevice device = self.device();
        return dlpack_capsule(buffer, buffer.address, device.device_type, device.device_id, false);
      });
}

}  // namespace holopool::python
