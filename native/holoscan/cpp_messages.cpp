// Shows the sanitizer which buffers a C++ operator sends and receives. For one run, each of its
// ports gets its own copy of its virtual table.
//
// GXF exports no function that gives a tensor's address, and its wheels have no headers. But each
// of its buffer classes keeps a pointer with a size straight after it, so we offer the sanitizer
// every pair of words at the start of the object, and it knows which one is a buffer.
#include <nanobind/stl/string.h>

#include <array>
#include <cstring>

#include "engine/sanitizer/sanitizer.h"
#include "python/interpreter.h"
#include "tables.h"

namespace holopool::gxf {
namespace {

struct ComponentType {
  uint64_t first, second;
};

// How many words of each class are looked at. Each class is longer than that.
constexpr std::pair<const char*, size_t> kBufferClasses[] = {
    {"nvidia::gxf::Tensor", 22}, {"nvidia::gxf::VideoBuffer", 12}, {"nvidia::gxf::AudioBuffer", 8}};
constexpr size_t kMostComponents = 1024;  // GXF's limit for an entity

class WatchedPort {
 public:
  WatchedPort(const std::string& gxf_core, uintptr_t context, uintptr_t port, bool is_an_output)
      : context_(reinterpret_cast<void*>(context)),
        port_(reinterpret_cast<void*>(port)),
        is_an_output_(is_an_output),
        stock_slots_(slots_of(port_)),
        table_(stock_slots_) {
    const Library core(gxf_core);
    core.find(find_components_, "GxfComponentFindAll");
    core.find(type_of_, "GxfComponentType");
    core.find(name_of_type_, "GxfComponentTypeName");
    core.find(pointer_to_, "GxfComponentPointer");
    void** const slot =
        slot_named(stock_slots_, "", is_an_output ? "11publish_abiEl" : "11receive_abiEPl");
    stock_method_ = *slot;
    table_.data = this;
    table_.slots[slot - stock_slots_] = is_an_output ? erased(publish) : erased(receive);
    slots_of(port_) = table_.slots;
  }
  // Call it at the end of the run. Until then, Python must keep this object alive.
  void remove() { slots_of(port_) = stock_slots_; }

 private:
  static Result publish(void* port, int64_t message) {
    const WatchedPort& self = *PerObjectVtable<WatchedPort>::of(port).data;
    self.look_into(message);
    return reinterpret_cast<decltype(&publish)>(self.stock_method_)(port, message);
  }

  static Result receive(void* port, int64_t* message) {
    const WatchedPort& self = *PerObjectVtable<WatchedPort>::of(port).data;
    const Result result = reinterpret_cast<decltype(&receive)>(self.stock_method_)(port, message);
    if (result == kSuccess) self.look_into(*message);
    return result;
  }

  void look_into(int64_t message) const {
    std::array<int64_t, kMostComponents> components;
    uint64_t count = components.size();
    if (find_components_(context_, message, &count, components.data()) == kSuccess)
      for (size_t at = 0; at < count; ++at) look_at(components[at]);
  }

  void look_at(int64_t component) const {
    ComponentType type;
    const char* name;
    void* object;
    if (type_of_(context_, component, &type) || name_of_type_(context_, type, &name) ||
        pointer_to_(context_, component, type, &object))
      return;
    for (const auto& [buffer_class, length] : kBufferClasses) {
      if (std::strcmp(name, buffer_class)) continue;
      const auto* const words = static_cast<const uintptr_t*>(object);
      std::vector<sanitizer::Span> candidates;
      for (size_t at = 0; at + 1 < length; ++at) candidates.push_back({words[at], words[at + 1]});
      sanitizer::Sanitizer::instance().passed_in_cpp(candidates,
                                                     is_an_output_ ? uintptr_t(port_) : 0);
    }
  }

  void *const context_, *const port_;
  const bool is_an_output_;
  void** const stock_slots_;
  PerObjectVtable<WatchedPort> table_;
  void* stock_method_;
  Result (*find_components_)(void* context, int64_t entity, uint64_t* count, int64_t* components);
  Result (*type_of_)(void* context, int64_t component, ComponentType* type);
  Result (*name_of_type_)(void* context, ComponentType type, const char** name);
  Result (*pointer_to_)(void* context, int64_t component, ComponentType type, void** object);
};

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_cpp_messages(nb::module_& module) {
  nb::class_<gxf::WatchedPort>(module, "WatchedPort")
      .def(nb::init<const std::string&, uintptr_t, uintptr_t, bool>())
      .def("remove", &gxf::WatchedPort::remove);
}
