// What the adapter needs to know of a graph, and cannot get from GXF's C API.
#include <cxxabi.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <future>

#include "callbacks.h"
#include "imports.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

namespace nb = nanobind;

std::string class_name_of(uintptr_t object) {
  const std::type_info* const type = type_of(reinterpret_cast<void*>(object));
  return type ? demangled(type->name()) : "";
}

// An empty YAML::Node, as yaml-cpp has laid it out since 0.7.
struct YamlNode {
  bool is_valid = true;
  std::string invalid_key;
  std::shared_ptr<void> memory;
  void* node = nullptr;
};

// Lists of handles, and enums, have no getter but this one.
std::string parameter_as_yaml(const std::string& core_path, uintptr_t context, int64_t component,
                              const char* name) {
  Result (*get)(uintptr_t, int64_t, const char*, YamlNode*);
  std::string (*dump)(const YamlNode&);
  const Library core(core_path);
  core.find(get, "GxfParameterGetAsYamlNode");
  core.find(dump, "_ZN4YAML4DumpB5cxx11ERKNS_4NodeE");
  YamlNode value;
  if (get(context, component, name, &value)) refuse(std::string(name) + " cannot be read");
  return dump(value);
}

bool is_imported_outside_holoscan(const std::string& symbol) {
  const auto found = find_imports(
      {symbol}, [](uintptr_t, const char* path) { return !strstr(path, "libholoscan_core.so"); });
  return std::any_of(found.begin(), found.end(),
                     [](const Imports& each) { return !each.entries.empty(); });
}

// A GPU-resident graph has an executor of its own, and never reaches GXF.
nb::handle on_resident_run;  // never released
template <typename Returned>
Returned (*stock_resident_run)(void* executor, void* graph);

template <typename Returned>
Returned run_resident_graph(void* executor, void* graph) {
  ask_python("noting a GPU-resident graph", true, [] {
    python::call_python(on_resident_run);
    return true;
  });
  return stock_resident_run<Returned>(executor, graph);
}

// The graph's type differs between versions, so a method goes by the start of its name.
template <typename Returned>
void report_resident_method(void** slots, const std::string& method) {
  void** const slot = slot_named(slots, "_ZN8holoscan19GPUResidentExecutor" + method, "");
  stock_resident_run<Returned> = reinterpret_cast<Returned (*)(void*, void*)>(*slot);
  replace_slot(slot, erased(run_resident_graph<Returned>), std::string(symbol_of(*slot)));
}

void report_resident_runs(const std::string& core_path, nb::object on_run) {
  void** const slots = Library(core_path).slots("_ZTVN8holoscan19GPUResidentExecutorE");
  on_resident_run = on_run.release();
  report_resident_method<void>(slots, "3runE");
  report_resident_method<std::future<void>>(slots, "9run_asyncE");
}

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_inspection(nb::module_& module) {
  module.def("class_name_of", gxf::class_name_of);
  module.def("parameter_as_yaml", gxf::parameter_as_yaml);
  module.def("is_imported_outside_holoscan", gxf::is_imported_outside_holoscan);
  module.def("report_resident_runs", gxf::report_resident_runs);
}
