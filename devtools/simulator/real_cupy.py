"""Makes the installed CuPy run on the simulator, kernels and all.

NVRTC compiles CuPy's kernels to PTX, which `simulator.ptx` translates for the CPU. What CuPy gets
from NVIDIA's prebuilt libraries comes from `simulator.stand_ins`.
"""

import ctypes
import functools
import importlib
import os
import sys

import simulator
from simulator import build, ptx, stand_ins, static_runtimes


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _translate(image):
    """Returns the address of the module's description, or None."""
    try:
        text = ctypes.string_at(image)
        if b".version" not in text:
            raise ValueError("it is machine code for a GPU, and only PTX runs here")
        library = ctypes.CDLL(str(ptx.library_of(text.decode())))
        return ctypes.addressof(ctypes.c_char.in_dll(library, "module"))
    except Exception as error:  # ctypes would drop it
        why = " ".join(f"{type(error).__name__}: {error}".split())
        simulator.load().library.simTranslationFailed(why[:1000].encode())
        return None


def _redirect_bindings(module, library):
    """From 14.3, CuPy calls CUDA through a table of NVIDIA's bindings, read at its import."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = prototype(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in importlib.import_module(module).__pyx_capi__.items():
        if function := getattr(library, f"{name}_v2", None) or getattr(library, name, None):
            set_pointer(capsule, ctypes.cast(function, ctypes.c_void_p))


@functools.cache
def install():
    """Call it before importing CuPy."""
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy was imported before real_cupy.install(); call that first")
    library = simulator.load().library
    library.simSetTranslator(_translate)
    driver = ctypes.CDLL(str(build.driver()))
    for nvrtc in build.wheel_libraries("nvrtc"):  # CuPy 13 does not look there
        ctypes.CDLL(str(nvrtc))
    # CUB's kernels are machine code. Without it, CuPy compiles reductions and scans of its own.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    os.environ.setdefault("CUPY_CACHE_DIR", str(build.BUILD / "cupy"))
    static_runtimes.redirect(library, "cupy", "cupy_backends", "cupyx")
    if build.version_of("cuda-bindings"):
        _redirect_bindings("cuda.bindings.cyruntime", library)
        _redirect_bindings("cuda.bindings.cydriver", driver)
    stand_ins.install()
