// Modules of PTX, which `simulator.ptx` translates, and the launches of their kernels.
#include "modules.h"

#include <cstring>

#include "call.h"
#include "executor.h"

using namespace sim;

namespace {

// Returns null if it could not, after a call to `simTranslationFailed`.
using Translator = const ptx::Module* (*)(const char* ptx);
Translator translate = nullptr;

// Never unloaded, since a graph or a queued launch may outlive the app's handle.
struct LoadedModule {
  const ptx::Module* code;
  uint64_t variables = 0;
  std::deque<Function> functions;
};

constexpr int kMaxThreadsAttribute = 0, kMaxDynamicSharedAttribute = 8;

bool is_valid(const KernelLaunch& launch) {
  const auto [width, height, depth] = launch.block;
  const uint64_t threads = uint64_t(width) * height * depth;
  return threads && threads <= kMaxThreadsInBlock && depth <= kMaxBlockDepth && launch.grid[0] &&
         launch.grid[1] && launch.grid[2] && launch.grid[0] <= INT32_MAX &&
         std::max(launch.grid[1], launch.grid[2]) <= kMaxGridHeight &&
         launch.dynamic_shared_size <= launch.function->most_dynamic_shared;
}

std::vector<char> copy_parameters(const ptx::Kernel& kernel, void** arguments) {
  std::vector<char> bytes;
  for (size_t index = 0; index < kernel.parameter_count; ++index) {
    const auto [offset, size] = kernel.parameters[index];
    bytes.resize(offset + size);
    memcpy(&bytes[offset], arguments[index], size);
  }
  return bytes;
}

// A graph holds on to the addresses in its kernels' parameters. Once the app has freed such memory,
// a launch then always faults, where on a GPU it might write into another allocation.
std::vector<std::shared_ptr<Allocation>> allocations_named_in(const std::vector<char>& parameters) {
  std::vector<std::shared_ptr<Allocation>> named;
  for (size_t offset = 0; offset + sizeof(void*) <= parameters.size(); offset += sizeof(void*)) {
    void* word;
    memcpy(&word, &parameters[offset], sizeof word);
    if (auto allocation = machine.allocation_at(word)) named.push_back(std::move(allocation));
  }
  return named;
}

void queue_kernel(Stream& stream, const std::shared_ptr<const KernelLaunch>& launch) {
  const auto step = std::make_shared<Step>();
  step->name = launch->function->kernel->name;
  const auto run = [launch, step] { Executor(*launch, step).run(); };
  if (machine.checks) return void(machine.enqueue(stream, {{}, run, 0, step}));
  step->order = ++machine.last_order;
  run();
  require_no_kernel_failure();
}

}  // namespace

SIM_API void simSetTranslator(Translator translator) { translate = translator; }

// CuPy swallows an error from building a reduction, and returns the unwritten output. So this
// fails the device, as a kernel that faults does.
SIM_API void simTranslationFailed(const char* why) {
  std::lock_guard guard(machine.mutex);
  machine.fail_kernel(kLaunchFailure, std::string("a module could not be translated: ") + why);
}

SIM_API int simModuleLoad(void** module, const char* image) {
  if (!translate) simTranslationFailed("call simulator.real_cupy.install() first");
  const ptx::Module* code = translate ? translate(image) : nullptr;  // slow, so not under the lock
  return simulate("cuModuleLoadData", [&] {
    if (!code) throw Refusal{kInvalidImage};
    auto loaded = std::make_unique<LoadedModule>(LoadedModule{code, 0, {}});
    if (code->variables_size) {
      const auto memory =
          machine.add_allocation(code->variables_size, Memory::device, current_device());
      if (!memory) throw Refusal{kOutOfMemory};
      memset(memory->backing, 0, memory->size);
      code->initialise(memory->backing, loaded->variables = uint64_t(memory->address));
    }
    for (const ptx::Kernel* kernel = code->kernels; kernel->name; ++kernel)
      loaded->functions.push_back({code, kernel, loaded->variables, kDefaultSharedMemory});
    *module = loaded.release();
  });
}

SIM_API int simModuleFunction(void** function, void* module, const char* name) {
  for (Function& each : static_cast<LoadedModule*>(module)->functions)
    if (!strcmp(each.kernel->name, name)) {
      *function = &each;
      return kSuccess;
    }
  return kNotFound;
}

SIM_API int simModuleVariable(uint64_t* address, size_t* size, void* module, const char* name) {
  const auto& loaded = *static_cast<LoadedModule*>(module);
  for (const ptx::Variable* each = loaded.code->variables; each->name; ++each)
    if (!strcmp(each->name, name)) {
      if (address) *address = loaded.variables + each->offset;
      if (size) *size = each->size;
      return kSuccess;
    }
  return kNotFound;
}

// The rest, such as a count of registers, belong to machine code. They read as zero.
SIM_API int simFunctionAttribute(int* value, int attribute, void* function) {
  *value = 0;
  if (attribute == kMaxThreadsAttribute) *value = kMaxThreadsInBlock;
  if (attribute == kMaxDynamicSharedAttribute)
    *value = static_cast<Function*>(function)->most_dynamic_shared;
  return kSuccess;
}

SIM_API int simSetFunctionAttribute(void* function, int attribute, int value) {
  return simulate("cuFuncSetAttribute", [&] {
    if (attribute != kMaxDynamicSharedAttribute) return;
    if (value < 0 || value > kMaxSharedMemory) throw Refusal{kInvalidValue};
    static_cast<Function*>(function)->most_dynamic_shared = value;
  });
}

SIM_API int simLaunchFunction(void* handle, const unsigned* shape, unsigned dynamic_shared_size,
                              void* stream_handle, void** arguments) {
  return simulate("cuLaunchKernel", [&] {
    const auto* function = static_cast<const Function*>(handle);
    Stream& stream = use_stream(stream_handle, "cuLaunchKernel");
    require_no_kernel_failure();
    if (function->kernel->parameter_count && !arguments) throw Refusal{kInvalidValue};
    const auto launch = std::make_shared<const KernelLaunch>(
        KernelLaunch{function,
                     {shape[0], shape[1], shape[2]},
                     {shape[3], shape[4], shape[5]},
                     dynamic_shared_size,
                     copy_parameters(*function->kernel, arguments),
                     stream.device});
    if (!is_valid(*launch)) throw Refusal{kInvalidValue};
    if (!stream.capture) return queue_kernel(stream, launch);
    submit(stream, [launch, held = allocations_named_in(launch->parameters)](Stream& on) {
      queue_kernel(on, launch);
    });
  });
}
