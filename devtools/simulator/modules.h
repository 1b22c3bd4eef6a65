// What the stand-in for libcuda calls, to load translated modules and launch their kernels.
#pragma once

#include <cstdint>

#include "launch.h"

SIM_API int simModuleLoad(void** module, const char* image);
SIM_API int simModuleFunction(void** function, void* module, const char* name);
SIM_API int simModuleVariable(uint64_t* address, size_t* size, void* module, const char* name);
SIM_API int simFunctionAttribute(int* value, int attribute, void* function);
SIM_API int simSetFunctionAttribute(void* function, int attribute, int value);
// `shape` has the grid's three sizes, and then the block's.
SIM_API int simLaunchFunction(void* function, const unsigned* shape, unsigned dynamic_shared_size,
                              void* stream, void** arguments);
