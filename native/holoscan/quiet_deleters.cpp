#include "quiet_deleters.h"

#include <dlfcn.h>

#include <cstring>
#include <map>

#include "python/holds.h"
#include "python/messages.h"
#include "python/numpy_counting.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

enum class Home { elsewhere, holopool, holoscan_core, holoscan_python };

// The GIL guards it, and it is never released.
struct KnownEndings {
  PyTypeObject* tensor_class = nullptr;
  void *numpy_deleter = nullptr, *numpy_versioned_deleter = nullptr;
  PyCapsule_Destructor numpy_struct_destructor = nullptr;
  std::map<void*, Home> homes;  // by function
}& endings = *new KnownEndings;

Home home_of(void* function) {
  const auto [found, is_new] = endings.homes.emplace(function, Home::elsewhere);
  Dl_info theirs, ours;
  if (!is_new || !dladdr(function, &theirs) || !dladdr(erased(home_of), &ours))
    return found->second;
  if (theirs.dli_fbase == ours.dli_fbase) return found->second = Home::holopool;
  if (strstr(theirs.dli_fname, "libholoscan_core.so")) return found->second = Home::holoscan_core;
  if (strstr(theirs.dli_fname, "holoscan/core/_core")) return found->second = Home::holoscan_python;
  return Home::elsewhere;
}

bool has_a_callback(PyObject* object) {
  if (Py_TYPE(object)->tp_weaklistoffset == 0) return false;
  auto* each = *reinterpret_cast<PyWeakReference**>(reinterpret_cast<char*>(object) +
                                                    Py_TYPE(object)->tp_weaklistoffset);
  for (; each; each = each->wr_next)
    if (each->wr_callback && !python::is_a_holds_callback(each->wr_callback)) return true;
  return false;
}

bool is_one_of_cupys(PyTypeObject* type) {
  constexpr std::string_view kMemory = "cupy.cuda.memory.";
  return std::string_view(type->tp_name).substr(0, kMemory.size()) == kMemory ||
         python::cupy_array_type().is(nb::handle(reinterpret_cast<PyObject*>(type)));
}

// Whether dropping one reference to it runs none of the app's code.
bool drops_quietly(PyObject* object, int depth = 0) {
  constexpr int kDeepest = 12;
  if (!object || Py_REFCNT(object) > 1) return true;
  if (depth > kDeepest || has_a_callback(object)) return false;
  PyTypeObject* const type = Py_TYPE(object);
  if (PyArray_CheckExact(object))
    return drops_quietly(PyArray_BASE(reinterpret_cast<PyArrayObject*>(object)), depth + 1);
  if (PyCapsule_CheckExact(object)) {
    const PyCapsule_Destructor destructor = PyCapsule_GetDestructor(object);
    if (destructor != endings.numpy_struct_destructor)
      return home_of(erased(destructor)) == Home::holopool;
    return drops_quietly(static_cast<PyObject*>(PyCapsule_GetContext(object)), depth + 1);
  }
  // A tensor's end only brings another deleter, which is judged in its turn.
  if (type == endings.tensor_class || type == endings.tensor_class->tp_base) return true;
  if (python::package.buffer_type.is(nb::handle(reinterpret_cast<PyObject*>(type)))) return true;
  if (!PyTuple_CheckExact(object) && !is_one_of_cupys(type)) return false;
  if (!PyType_IS_GC(type)) return !strstr(type->tp_name, "Unowned");  // whose owner is hidden
  const visitproc finds_noise = [](PyObject* part, void* depth) {
    return int(!drops_quietly(part, *static_cast<int*>(depth) + 1));
  };
  return !type->tp_traverse(object, finds_noise, &depth);
}

// For an object with an array interface Holoscan makes the DLPack tensor itself, and follows it
// with a shared pointer to this.
struct InterfaceOwner {
  PyObject* object;
  const int64_t* shape;
};

}  // namespace

void learn_quiet_deleters(nb::handle tensor_class, nb::list examples) {
  endings.tensor_class = reinterpret_cast<PyTypeObject*>(tensor_class.inc_ref().ptr());
  for (nb::handle each : examples) {
    void* const pointer = PyCapsule_GetPointer(each.ptr(), PyCapsule_GetName(each.ptr()));
    if (PyCapsule_IsValid(each.ptr(), "dltensor"))
      endings.numpy_deleter = erased(static_cast<DLManagedTensor*>(pointer)->deleter);
    else if (PyCapsule_IsValid(each.ptr(), "dltensor_versioned"))
      endings.numpy_versioned_deleter =
          erased(static_cast<DLManagedTensorVersioned*>(pointer)->deleter);
    else
      endings.numpy_struct_destructor = PyCapsule_GetDestructor(each.ptr());
  }
}

bool ends_quietly(const DLManagedTensor& tensor) {
  if (erased(tensor.deleter) == endings.numpy_deleter)
    return drops_quietly(static_cast<PyObject*>(tensor.manager_ctx));
  const Home home = home_of(erased(tensor.deleter));
  if (home != Home::holoscan_python) return home != Home::elsewhere;
  if (tensor.manager_ctx != &tensor) return false;
  const auto* owner = *reinterpret_cast<const InterfaceOwner* const*>(&tensor + 1);
  return owner && owner->shape == tensor.dl_tensor.shape && drops_quietly(owner->object);
}

bool ends_quietly(const DLManagedTensorVersioned& tensor) {
  if (erased(tensor.deleter) == endings.numpy_versioned_deleter)
    return drops_quietly(static_cast<PyObject*>(tensor.manager_ctx));
  const Home home = home_of(erased(tensor.deleter));
  return home == Home::holopool || home == Home::holoscan_core;
}

}  // namespace holopool::gxf
