// DLPack capsules, in the layouts of versions 0.8 and 1.0. The lease is tied to the capsule, not
// to the Buffer, and its deleter needs no GIL. Stream rules are in holopool/_buffer.py.
#include "arguments.h"
#include "buffer.h"

namespace holopool::python {
namespace {

struct Tensor {
  void* data;
  int32_t device_type, device_id, ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  uint32_t major = 1, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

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

  loan->managed.tensor = {reinterpret_cast<void*>(address),
                          device_type,
                          device_id,
                          int32_t(loan->shape.size()),
                          nb::cast<uint8_t>(buffer.dtype[3]),
                          uint8_t(8 * item_size(buffer.dtype)),
                          1,
                          loan->shape.data(),
                          loan->strides.data(),
                          0};
  loan->managed.context = loan.get();
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan<Managed>*>(self->context); };

  PyObject* capsule = PyCapsule_New(&loan->managed, Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;  // a consumer renamed it, and owns it
    auto* unconsumed = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    unconsumed->deleter(unconsumed);
  });
  if (!capsule) throw nb::python_error();
  static_cast<void>(loan.release());
  return nb::steal(capsule);
}

}  // namespace

nb::object dlpack_capsule(const Buffer& buffer, uintptr_t address, int device_type, int device_id,
                          bool versioned) {
  return versioned ? make_capsule(buffer, address, device_type, device_id, Versioned{})
                   : make_capsule(buffer, address, device_type, device_id, Unversioned{});
}

}  // namespace holopool::python
