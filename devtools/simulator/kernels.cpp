// Launches from C++ code. Its kernels are machine code for a GPU, so each that is known has a
// stand-in for the CPU.
#include "call.h"

using namespace sim;

namespace {

struct Dimensions {
  unsigned x, y, z;
};
struct Configuration {
  Dimensions grid, block;
  size_t shared_memory;
  void* stream;
};
thread_local Configuration configuration;

// Libraries register their kernels while they are loaded, so this must exist from the start.
std::map<const void*, std::string>& kernel_names() {
  static auto& names = *new std::map<const void*, std::string>;
  return names;
}

// The kernel of Holoscan's SegmentationPostprocessorOp: from scores to a class for each pixel.
Launch segmentation(bool softmax, bool planar, void** arguments) {
  const auto* shape = static_cast<const int32_t*>(arguments[0]);
  const size_t pixels = size_t(shape[0]) * shape[1], classes = shape[2];
  const auto label = [=](const char* from, char* to) {
    const auto* scores = reinterpret_cast<const float*>(from);
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      const auto score = [&](size_t of) {
        return scores[planar ? of * pixels + pixel : pixel * classes + of];
      };
      size_t best = 0;
      for (size_t other = 1; other < classes; ++other)
        if (score(other) > std::max(0.0f, score(best))) best = other;
      to[pixel] = softmax ? char(best) : score(0) >= 0.5f;
    }
  };
  return {"the segmentation kernel",
          *static_cast<void**>(arguments[1]),
          pixels * classes * sizeof(float),
          *static_cast<void**>(arguments[2]),
          pixels,
          label};
}

Launch stand_in_for(const void* kernel, void** arguments) {
  const std::string& name = kernel_names()[kernel];
  const auto has = [&](const char* part) { return name.find(part) != name.npos; };
  if (!has("postprocessing_kernel"))
    throw Refusal{
        machine.fail_kernel(kInvalidDeviceFunction, "there is no stand-in for the kernel " + name)};
  return segmentation(has("OutputTypeE1"), has("DataFormatE0"),
                      arguments);  // its template's values
}

void queue(void* handle, const Launch& launch) {
  Stream& stream = use_stream(handle, launch.name);
  const Range from(launch.from, launch.from_size, launch.name);
  const Range to(launch.to, launch.to_size, launch.name);
  for (const Range* end : {&from, &to}) {
    if (!end->allocation)
      refuse(kIllegalAddress,
             std::string(launch.name) + " on memory that is not CUDA's, or was freed");
    require_device_address(*end->allocation, end->address);
  }
  const auto run = [from, to, body = launch.run] { body(from.bytes(), to.bytes()); };
  if (!machine.checks) return run();
  submit(stream, [=](Stream& on) {
    from.require_live(launch.name);
    to.require_live(launch.name);
    machine.enqueue(on, {{}, run});
    machine.access(*from.allocation, launch.from, launch.from_size, false, &on, launch.name);
    machine.access(*to.allocation, launch.to, launch.to_size, true, &on, launch.name);
  });
}

}  // namespace

// For planting a bug in a C++ operator: it is called on that operator's thread, after each launch.
using AfterLaunch = void (*)(const void* from, void* to, size_t to_size, void* stream);
static AfterLaunch after_launch = nullptr;
SIM_API void simAfterLaunch(AfterLaunch call) { after_launch = call; }

SIM_API int simLaunch(void* stream, const Launch& launch) {
  const int status = simulate(launch.name, [&] { queue(stream, launch); });
  if (after_launch) after_launch(launch.from, launch.to, launch.to_size, stream);
  return status;
}

SIM_API int cudaLaunchKernel(const void* kernel, Dimensions, Dimensions, void** arguments, size_t,
                             void* stream) {
  return simulate(__func__, [&] { queue(stream, stand_in_for(kernel, arguments)); });
}

// CUB asks this before a launch, and on an error returns with its output unwritten.
SIM_API int cudaFuncGetAttributes() {
  return simulate(__func__, [] {
    throw Refusal{machine.fail_kernel(kInvalidDeviceFunction,
                                      "there is no stand-in for a kernel of CUB's or Thrust's")};
  });
}

SIM_API int cudaLaunchKernelExC() { return cudaFuncGetAttributes(); }

// What nvcc's own code calls, in CUDA 12 and 13.
SIM_API int __cudaLaunchKernel(const void* kernel, Dimensions grid, Dimensions block,
                               void** arguments, size_t shared_memory, void* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_memory, stream);
}

SIM_API int __cudaGetKernel(const void** kernel, const void* function) {
  return *kernel = function, kSuccess;
}

SIM_API void __cudaRegisterFunction(void*, const void* function, const char* name) {
  kernel_names()[function] = name;
}

SIM_API int __cudaPushCallConfiguration(Dimensions grid, Dimensions block, size_t shared_memory,
                                        void* stream) {
  return configuration = {grid, block, shared_memory, stream}, kSuccess;
}

SIM_API int __cudaPopCallConfiguration(Dimensions* grid, Dimensions* block, size_t* shared_memory,
                                       void** stream) {
  *grid = configuration.grid, *block = configuration.block;
  *shared_memory = configuration.shared_memory, *stream = configuration.stream;
  return kSuccess;
}
