// Shows the sanitizer which buffers a C++ operator sends. For one run, each of its transmitters
// gets its own copy of its virtual table.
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

class WatchedTransmitter {
 public:
  WatchedTransmitter(const std::string& gxf_core, uintptr_t context, uintptr_t transmitter)
      : context_(reinterpret_cast<void*>(context)),
        transmitter_(reinterpret_cast<void*>(transmitter)),
        stock_slots_(slots_of(transmitter_)),
        table_(stock_slots_) {
    const Library core(gxf_core);
    core.find(find_components_, "GxfComponentFindAll");
    core.find(type_of_, "GxfComponentType");
    core.find(name_of_type_, "GxfComponentTypeName");
    core.find(pointer_to_, "GxfComponentPointer");
    void** const slot = slot_named(stock_slots_, "", "11publish_abiEl");
    stock_publish_ = reinterpret_cast<decltype(stock_publish_)>(*slot);
    table_.data = this;
    table_.slots[slot - stock_slots_] = erased(publish);
    slots_of(transmitter_) = table_.slots;
  }
  // Call it at the end of the run. Until then, Python must keep this object alive.
  void remove() { slots_of(transmitter_) = stock_slots_; }

 private:
  static Result publish(void* transmitter, int64_t message) {
    const WatchedTransmitter& self = *PerObjectVtable<WatchedTransmitter>::of(transmitter).data;
    std::array<int64_t, kMostComponents> components;
    uint64_t count = components.size();
    if (self.find_components_(self.context_, message, &count, components.data()) == kSuccess)
      for (size_t at = 0; at < count; ++at) self.look_at(components[at]);
    return self.stock_publish_(transmitter, message);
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
      sanitizer::Sanitizer::instance().published(uintptr_t(transmitter_), candidates);
    }
  }

  void *const context_, *const transmitter_;
  void** const stock_slots_;
  PerObjectVtable<WatchedTransmitter> table_;
  Result (*stock_publish_)(void* transmitter, int64_t message);
  Result (*find_components_)(void* context, int64_t entity, uint64_t* count, int64_t* components);
  Result (*type_of_)(void* context, int64_t component, ComponentType* type);
  Result (*name_of_type_)(void* context, ComponentType type, const char** name);
  Result (*pointer_to_)(void* context, int64_t component, ComponentType type, void** object);
};

}  // namespace
}  // namespace holopool::gxf

void holopool::python::bind_published(nb::module_& module) {
  nb::class_<gxf::WatchedTransmitter>(module, "WatchedTransmitter")
      .def(nb::init<const std::string&, uintptr_t, uintptr_t>())
      .def("remove", &gxf::WatchedTransmitter::remove);
}
