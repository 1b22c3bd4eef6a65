import ctypes

import simulator

address = ctypes.c_void_p()
simulator.load().call("cudaMalloc", ctypes.byref(address), ctypes.c_size_t(8))
ctypes.string_at(address, 1)
