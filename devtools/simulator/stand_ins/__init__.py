"""What CuPy gets from NVIDIA's prebuilt libraries, whose machine code cannot run here.

Each stand-in takes the place of one of CuPy's modules, and does its work with CuPy kernels. So that
work is deferred and checked like any other. Whatever a stand-in lacks raises NotImplementedError.
"""

import importlib.util
import sys
from pathlib import Path

import wrapt

_HERE = Path(__file__).parent
_MODULES = {
    "cupy.cuda.thrust": "thrust",
    "cupy.cuda.cufft": "cufft",
    "cupy.random._generator_api": "generator",
    "cupy_backends.cuda.libs.curand": "curand",
    "cupy_backends.cuda.libs.cublas": "cublas",
    # cupyx.scipy imports these, even for what does not use them.
    "cupy_backends.cuda.libs.cusolver": "absent",
    "cupy_backends.cuda.libs.cusparse": "absent",
}


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in _MODULES:
            return importlib.util.spec_from_file_location(name, _HERE / f"{_MODULES[name]}.py")
        return None


def _skip_loading_libraries(package):
    """CuPy 14 loads NVIDIA's library in the package's `__getattr__`, before it imports a module."""
    if original := vars(package).get("__getattr__"):

        def get(name):
            module = f"{package.__name__}.{name}"
            return importlib.import_module(module) if module in _MODULES else original(name)

        package.__getattr__ = get


def install():
    sys.meta_path.insert(0, _Finder)
    for package in ("cupy.cuda", "cupy_backends.cuda.libs"):
        wrapt.register_post_import_hook(_skip_loading_libraries, package)


def refusing_the_rest(module_name):
    """A module's `__getattr__`. A name can be imported, as CuPy does early, and not called."""

    def get(name):
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*arguments, **options):
            raise NotImplementedError(f"the simulator has no stand-in for {module_name}.{name}")

        return refuse

    return get


def array_at(address, shape, dtype):
    """NVIDIA's libraries are given bare addresses."""
    import cupy

    memory = cupy.cuda.UnownedMemory(address, 0, None, cupy.cuda.get_device_id())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
