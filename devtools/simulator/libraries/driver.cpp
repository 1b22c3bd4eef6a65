// Enough of libcuda for CuPy to load the PTX that it compiles, and to run it on the simulator.
#include "../modules.h"

extern "C" const char *cudaGetErrorName(int), *cudaGetErrorString(int);
extern "C" int cudaGetDevice(int*);

SIM_API int cuModuleLoadData(void** module, const char* image) {
  return simModuleLoad(module, image);
}

SIM_API int cuModuleUnload() { return 0; }

SIM_API int cuModuleGetFunction(void** function, void* module, const char* name) {
  return simModuleFunction(function, module, name);
}

SIM_API int cuModuleGetGlobal_v2(uint64_t* address, size_t* size, void* module, const char* name) {
  return simModuleVariable(address, size, module, name);
}

SIM_API int cuFuncGetAttribute(int* value, int attribute, void* function) {
  return simFunctionAttribute(value, attribute, function);
}

SIM_API int cuFuncSetAttribute(void* function, int attribute, int value) {
  return simSetFunctionAttribute(function, attribute, value);
}

SIM_API int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                           void* stream, void** arguments) {
  const unsigned shape[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z};
  return simLaunchFunction(function, shape, shared, stream, arguments);
}

// The driver's statuses have the runtime's numbers.
SIM_API int cuGetErrorName(int status, const char** text) {
  *text = cudaGetErrorName(status);
  return 0;
}

SIM_API int cuGetErrorString(int status, const char** text) {
  *text = cudaGetErrorString(status);
  return 0;
}

// A context is a device's number, plus one.
SIM_API int cuCtxGetCurrent(intptr_t* context) {
  int device = 0;
  const int status = cudaGetDevice(&device);
  *context = device + 1;
  return status;
}
