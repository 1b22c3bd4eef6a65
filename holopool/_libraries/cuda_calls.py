"""Keeps our hooks on the CUDA calls of every C++ library, as the app loads more of them.

native/holoscan/cuda_imports.h says how the hooks work. A library may allocate or make a stream
straight after it is loaded, so we look again after each of Python's two ways to load one.
"""

import ctypes
import functools
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

from holopool import _core
from holopool._cudart import loaded_path
from holopool._libraries.made_streams import give_to_constructor
from holopool._supervisor import patches


@functools.cache
def hook_streams() -> None:
    """Hooking makes no CUDA call, since an app may yet fork, or set CUDA_VISIBLE_DEVICES."""
    if loaded_path("libcudart"):
        _core.set_constructor_finder(give_to_constructor)
        _core.hook_cpp_streams()
        patches.LIBRARY_LOADS.wrap(ctypes.CDLL, "__init__", _load)
        patches.LIBRARY_LOADS.wrap(ExtensionFileLoader, "create_module", _load)


def hook_allocations() -> None:
    if patches.CPP_ALLOCATIONS.is_allowed:
        _core.hook_direct_memory()


def _load(call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    loaded = call(*arguments, **options)
    _core.patch_new_libraries()
    return loaded
