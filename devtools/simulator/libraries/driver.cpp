// Enough of libcuda for CuPy to load the kernels that it compiles. Launching one does nothing.
#include <cstring>

#include "../launch.h"

namespace {

constexpr int kSuccess = 0, kInvalidImage = 200;
char anything;

}  // namespace

SIM_API int cuModuleLoadData(void** module, const char* image) {
  *module = &anything;
  return std::strncmp(image, "\177ELF", 4) ? kInvalidImage : kSuccess;
}

SIM_API int cuModuleGetFunction(void** function) { return *function = &anything, kSuccess; }
#ifndef HAS_CONTEXTS
SIM_API int cuCtxGetCurrent(void** context) { return *context = &anything, kSuccess; }
#endif
SIM_API int cuModuleUnload() { return kSuccess; }
SIM_API int cuLaunchKernel() { return kSuccess; }
