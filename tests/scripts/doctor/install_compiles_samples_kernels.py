import os
import sys

os.environ.update(CUDA_PATH=sys.argv[1], CUPY_CACHE_DIR=sys.argv[1])
import cupy

from holopool.apps import imaging

grey, smooth, mask = *cupy.empty((2, 8, 8), "float32"), cupy.empty((8, 8), "uint8")
imaging.resize_and_normalise(cupy.zeros((20, 30, 3), "uint8"), grey)
imaging.despeckle(grey, smooth)
imaging.segment(smooth, mask, 0.2)
grey.astype("float16")  # its header comes from the runtime's wheel
