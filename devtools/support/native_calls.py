"""A C++ library that calls a shared CUDA runtime, for operators that use CUDA directly."""

import ctypes
import functools
import os
from pathlib import Path

from simulator import build

_SOURCE = Path(__file__).with_suffix(".cpp")
ON_ALLOCATION = []  # functions to call with each size


def loaded_runtime():
    paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in paths if Path(path).name.startswith("libcudart.so"))


def library_for(runtime, binding="lazy"):
    """An import is filled in at its first call, or with "now" at once, and is then read-only."""

    def make(target):
        linking = (f"-Wl,-z,relro,-z,{binding},-rpath,{Path(runtime).parent}", runtime)
        build.run(build.CXX, *build.FLAGS, "-shared", _SOURCE, *linking, "-o", target)

    return build.built_once("libnative_calls.so", [_SOURCE, str(runtime), binding], make)


class NativeCalls:
    """`make` and `end` take the name of one of the library's functions."""

    def __init__(self, path=None):
        # ctypes asks for every import to be bound at once, unless the library is loaded already.
        path = os.fsencode(path or library_for(loaded_runtime()))
        ctypes.CDLL(None).dlopen(path, os.RTLD_LAZY)
        self._library = ctypes.CDLL(os.fsdecode(path))

    def make(self, name, size=0):
        made = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)((name, self._library))(size)
        if not made:
            raise MemoryError(f"{name} could not give {size} bytes")
        for call in ON_ALLOCATION:
            call(size)
        return made

    def end(self, name, made):
        if status := ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)((name, self._library))(made):
            raise RuntimeError(f"{name} returned {status}")


@functools.cache
def native_calls():
    return NativeCalls()
