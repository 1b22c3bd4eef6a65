"""Loads the CUDA libraries that Holoscan and CuPy need, and whose wheels they do not look in."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import wrapt

from holopool import _core
from holopool._errors import CudaError

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the handles of CUDA's two default streams

_MAJORS = (12, 13)
_loaded_paths: dict[str, str] = {}  # the libraries that we look for are never unloaded
_WHEEL_FOLDERS_OF_12 = {"cudart": "cuda_runtime", "nvrtc": "cuda_nvrtc"}


def load() -> None:
    """Without libcudart only the host back end works. Without NVRTC, CuPy compiles no kernel."""
    # A C++ app has its Holoscan and its runtime already, whichever this Python has.
    is_in_a_cpp_app = "holoscan" not in sys.modules and loaded_path("libholoscan_core.so")
    majors = [] if is_in_a_cpp_app else holoscan_majors()
    if runtime := _load("cudart", majors or list(_MAJORS), os.RTLD_GLOBAL):
        _core.load_cuda(runtime)
    # NVRTC takes 29 MB, so it is loaded only with CuPy.
    wrapt.register_post_import_hook(lambda _: _load("nvrtc", cupy_majors(), os.RTLD_LOCAL), "cupy")


def count_devices() -> tuple[int, str]:
    """How many CUDA devices there are, and why, if there are none."""
    try:
        return _core.device_count(), "no CUDA device was found"
    except CudaError as error:
        return 0, f"no CUDA device was found ({error})"


def loaded_path(name: str) -> str | None:
    """The file of the loaded library whose name begins with `name`."""
    if name not in _loaded_paths:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        if found := re.search(rf" (/(.*/)?{re.escape(name)}[^/\n]*)$", maps, re.MULTILINE):
            _loaded_paths[name] = found[1]
    return _loaded_paths.get(name)


def holoscan_majors() -> list[int]:
    return _built_for("holoscan_cu{}") or _built_for("holoscan_core_cu{}")


def cupy_majors() -> list[int]:
    return _built_for("cupy_cuda{}x")


def _built_for(distribution: str) -> list[int]:
    # A system toolkit of the other major version must not win over the one that is wanted.
    for entry in sys.path:
        for major in _MAJORS:
            if any(Path(entry).glob(f"{distribution.format(major)}-*.dist-info")):
                return [major]
    return []


def _load(library: str, majors: list[int], mode: int) -> str | None:
    for name, flags in _candidates(library, majors, mode):
        try:
            ctypes.CDLL(name, flags)
        except OSError:
            continue
        return name
    return None


def _candidates(library: str, majors: list[int], mode: int) -> Iterator[tuple[str, int]]:
    for major in majors:
        yield f"lib{library}.so.{major}", os.RTLD_NOLOAD
    for major in majors:
        soname = f"lib{library}.so.{major}"
        folder = _WHEEL_FOLDERS_OF_12[library] if major == 12 else f"cu{major}"
        yield soname, mode
        for entry in sys.path:
            yield str(Path(entry, "nvidia", folder, "lib", soname).absolute()), mode
        yield f"/usr/local/cuda/lib64/{soname}", mode
