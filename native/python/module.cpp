#include "interpreter.h"

NB_MODULE(_core, module) {
  using namespace holopool::python;
  nb::set_leak_warnings(false);  // buffers may be live at exit
  module.attr("UNLIMITED") = holopool::kUnlimited;
  module.attr("ALIGNMENT") = holopool::kAlignment;
  module.attr("TEXTURE_ALIGNMENT") = holopool::kTextureAlignment;
  bind_enums(module);
  bind_interpreter(module);
  bind_buffer(module);
  bind_heap(module);
  bind_live_blocks(module);
  bind_cuda(module);
  bind_numpy_hook(module);
  bind_cupy_hook(module);
  bind_torch_hook(module);
  bind_trace(module);
  bind_sanitizer(module);
  bind_messages(module);
  bind_holds(module);
  bind_receive(module);
  bind_tensor_releases(module);
  bind_pipeline(module);
  bind_streams(module);
  bind_counting(module);
  bind_cupy_counting(module);
  bind_cuda_imports(module);
  bind_cpp_streams(module);
  bind_channel(module);
  bind_activation(module);
  bind_added_condition(module);
  bind_cpp_messages(module);
  bind_incidents(module);
  bind_gxf(module);
  bind_watch(module);
  bind_own_allocators(module);
  bind_inspection(module);
  bind_embedding(module);
}
