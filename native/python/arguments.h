// Reads the arguments of an allocation. A Python frame would cost more than the allocation itself,
// so the common forms of each argument are read directly. Every other form, right or wrong, goes to
// holopool._memory.arguments, which converts it or words the error.
#pragma once

#include "interpreter.h"

namespace holopool::python {

// Remembers conversions of immutable objects, by identity.
class Memo {
 public:
  nb::handle get(nb::handle key, nb::handle convert) {
    Conversion& entry =
        entries_[(reinterpret_cast<uintptr_t>(key.ptr()) * 0x9E3779B97F4A7C15ull) >> 58];
    if (!entry.key.is(key)) {
      const Conversion fresh{key, call_python(convert, key).release()};
      const Conversion old = std::exchange(entry, fresh);
      key.inc_ref();
      old.key.dec_ref();
      old.value.dec_ref();
    }
    return entry.value;
  }

 private:
  struct Conversion {
    nb::handle key, value;
  } entries_[64];
};

// The value of a plain int from 0 to 2**62, or else -1.
inline int64_t plain_count(nb::handle value) {
  if (!PyLong_CheckExact(value.ptr())) return -1;
  int overflow = 0;
  const long long count = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return count < 0 || size_t(count) > kUnlimited ? -1 : count;
}

inline size_t read_count(nb::handle value, nb::handle convert) {
  const int64_t count = plain_count(value);
  return count >= 0 ? count : nb::cast<size_t>(call_python(convert, value));
}

inline size_t read_size(nb::handle size) { return read_count(size, package.to_size); }
inline uintptr_t read_address(nb::handle address) {
  return read_count(address, package.to_address);
}

inline std::optional<Kind> read_kind(nb::handle kind) {
  static Memo memo;
  if (kind.is_none()) return std::nullopt;
  return Kind(plain_count(memo.get(kind, package.to_kind)));
}

// Returns an ItemType, from _memory/dtypes.py.
inline nb::object read_dtype(nb::handle dtype) {
  static Memo memo;
  if (PyList_Check(dtype.ptr()) || PyDict_Check(dtype.ptr()))  // mutable, so not remembered
    return call_python(package.to_dtype, dtype);
  return nb::borrow(memo.get(dtype, package.to_dtype));
}

inline size_t item_size(nb::handle dtype) { return plain_count(PyTuple_GET_ITEM(dtype.ptr(), 1)); }

// Replaces `shape` with a tuple of ints, and returns the size in bytes.
inline size_t read_shape(nb::object& shape, size_t item_size) {
  size_t size = item_size;
  bool plain = PyTuple_CheckExact(shape.ptr()) && PyTuple_GET_SIZE(shape.ptr()) <= 32;
  for (Py_ssize_t axis = 0; plain && axis < PyTuple_GET_SIZE(shape.ptr()); ++axis) {
    const int64_t length = plain_count(PyTuple_GET_ITEM(shape.ptr(), axis));
    plain = length >= 0 && !__builtin_mul_overflow(size, size_t(length), &size);
  }
  if (plain && size <= kUnlimited) return size;
  const int64_t count = plain_count(shape);
  shape = count >= 0 && size_t(count) <= kUnlimited / item_size
              ? nb::make_tuple(shape)
              : call_python(package.to_shape, shape, item_size);
  return read_shape(shape, item_size);
}

inline void* read_stream_handle(nb::handle stream) {
  int64_t handle = plain_count(stream);
  if (handle < 0) {
    static const nb::handle name = PyUnicode_InternFromString("ptr");
    const nb::object ptr =
        nb::steal(or_park([&] { return PyObject_GetAttr(stream.ptr(), name.ptr()); }));
    if (!ptr && !PyErr_ExceptionMatches(PyExc_AttributeError)) throw nb::python_error();
    if (ptr)
      handle = plain_count(ptr);
    else
      PyErr_Clear();
  }
  if (handle < 0) handle = nb::cast<int64_t>(call_python(package.to_stream, stream));
  return reinterpret_cast<void*>(handle);
}

// Takes a reference to a stream object, so read this argument last.
inline StreamArgument read_stream(nb::handle stream) {
  if (stream.is_none()) return {};
  void* handle = read_stream_handle(stream);
  return {true, handle, PyLong_CheckExact(stream.ptr()) ? nullptr : stream.inc_ref().ptr()};
}

}  // namespace holopool::python
