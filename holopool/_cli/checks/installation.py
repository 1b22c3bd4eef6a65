"""What is installed and loaded, and what the devices support."""

import ctypes
import os
from importlib import metadata, util

from holopool import _core, _cudart
from holopool._cli.checks.check import Check
from holopool._config.sizes import format_size
from holopool._cudart import count_devices
from holopool._errors import ConfigError
from holopool._holoscan.installed import holoscan_has_resources, why_holoscan_is_too_old
from holopool._holoscan.versions import TESTED_RANGE, TESTED_VERSIONS, is_a_tested_version
from holopool._supervisor import patches
from holopool._supervisor.preload import libpython

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76
_FEATURES = {  # by cudaDeviceAttr
    115: "memory pools",
    83: "managed memory",
    89: "concurrent managed access",
    116: "GPUDirect RDMA",
    18: "memory shared with the host",
}
_TORCH_FOR_POOLS, _TORCH_FOR_THREADS = "2.7", "2.8"


def _wanted_major() -> int:
    return (_cudart.holoscan_majors() or _cudart.cupy_majors() or [12])[0]


def _install(library: str, major: int) -> str:
    wheel = f"nvidia-cuda-{library}-cu12" if major == 12 else f"'nvidia-cuda-{library}=={major}.*'"
    return f"pip install {wheel}"


def _spelled(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def cuda() -> list[Check]:
    path = _cudart.loaded_path("libcudart.so")
    if path is None:
        major = _wanted_major()
        detail = f"libcudart.so.{major} was not found, and Holoscan does not start without it"
        return [Check("libcudart", "fault", detail, _install("runtime", major))]
    library, runtime, driver = ctypes.CDLL(path), ctypes.c_int(), ctypes.c_int()
    library.cudaRuntimeGetVersion(ctypes.byref(runtime))
    library.cudaDriverGetVersion(ctypes.byref(driver))
    return [
        Check("libcudart", "ok", f"{_spelled(runtime.value)}, from {path}"),
        _driver(driver.value, runtime.value),
        *_devices(has_driver=driver.value > 0),
    ]


def _driver(version: int, runtime: int) -> Check:
    if not version:
        return Check("driver", "absent", "no NVIDIA driver is loaded")
    if version // 1000 >= runtime // 1000:
        return Check("driver", "ok", f"for CUDA up to {_spelled(version)}")
    detail = f"it is for CUDA {_spelled(version)}, and libcudart is {_spelled(runtime)}"
    fix = f"Upgrade the driver, or install Holoscan and CuPy for CUDA {version // 1000}"
    return Check("driver", "fault", detail, fix)


def _devices(has_driver: bool) -> list[Check]:
    count, reason = count_devices()
    if count:
        return list(map(_device, range(count)))
    if not has_driver:
        return [Check("GPU", "absent", "there is none, so allocators use system memory")]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        fix = f"Unset CUDA_VISIBLE_DEVICES, which is {os.environ['CUDA_VISIBLE_DEVICES']!r}"
    else:
        fix = "See whether nvidia-smi lists a GPU. Start a container with `--gpus all`"
    return [Check("GPU", "warning", f"there is a driver, but {reason}", fix)]


def _device(number: int) -> Check:
    major, minor = (
        _core.device_attribute(each, number) for each in (_COMPUTE_MAJOR, _COMPUTE_MINOR)
    )
    features = [
        name if _core.device_attribute(attribute, number) else f"no {name}"
        for attribute, name in _FEATURES.items()
    ]
    available, total = map(format_size, _core.device_memory(number))
    facts = f"{_core.device_name(number)}, compute {major}.{minor}, {available} free of {total}"
    return Check(f"GPU {number}", "ok", f"{facts}; {', '.join(features)}")


def holoscan() -> list[Check]:
    major = _wanted_major()
    fix = f"pip install 'holoscan-cu{major}>={TESTED_VERSIONS[0]},<5'"
    if util.find_spec("holoscan") is None:
        return [Check("Holoscan", "fault", "it is not installed; only Pool works without", fix)]
    if too_old := why_holoscan_is_too_old():
        return [Check("Holoscan", "fault", too_old, fix)]
    if not holoscan_has_resources():
        fix = "Holoscan 5 needs an NVIDIA driver, and the C++ library of Ubuntu 24.04 or later"
    try:
        if holoscan_has_resources():
            from holopool import resources  # noqa: F401

        import holoscan
    except ImportError as error:
        fix = _install("runtime", major) if "libcudart" in str(error) else fix
        return [Check("Holoscan", "fault", f"it does not load: {error}", fix)]
    folder = os.path.dirname(holoscan.__file__)
    found = Check("Holoscan", "ok", f"{holoscan.__version__}, from {folder}")
    if not holoscan_has_resources():
        return [found, Check("bridge", "absent", "Holoscan 5 has no allocators; use Pool")]
    return [found, _bridge(), _watch(), _executables()]


def _executables() -> Check:
    if libpython().exists():
        return Check("C++ apps", "ok", f"`holopool run` can enter them, with {libpython()}")
    fix = "Install your Python's libpython package"
    return Check("C++ apps", "absent", f"`holopool run` needs {libpython()} to enter them", fix)


def _install_a_tested_holoscan() -> str:
    return f"pip install 'holoscan-cu{_wanted_major()}=={TESTED_VERSIONS[-1]}.*'"


def _bridge() -> Check:
    from holopool import resources

    from holoscan.core import Application

    app = Application(["doctor"])
    try:
        resources.StreamOrderedAllocator(app, backend="host")
        resources.RMMAllocator(app, backend="host")
        resources.BlockMemoryPool(app, "system", 1, 1, backend="host")
        resources.UnboundedAllocator(app, backend="host")
    except ConfigError as error:
        return Check("bridge", "fault", str(error), _install_a_tested_holoscan())
    detail = "it fits all four of this Holoscan's allocators"
    if not is_a_tested_version():
        detail += f"; the tested versions are {TESTED_RANGE}"
    return Check("bridge", "ok", detail)


def _watch() -> Check:
    from holopool._holoscan.gxf import runs

    if not patches.is_watch_on():
        fix = "Unset HOLOPOOL_WATCH"
        return Check("tick watch", "warning", "it is switched off, so pools use fences", fix)
    if problem := runs.why_ticks_cannot_be_watched():
        fix = _install_a_tested_holoscan()
        return Check("tick watch", "warning", f"{problem}, so pools use fences", fix)
    return Check("tick watch", "ok", "it can see this Holoscan's ticks and streams")


def cupy() -> list[Check]:
    major = _wanted_major()
    fix = f"pip install cupy-cuda{major}x"
    installed = sorted(set(metadata.packages_distributions().get("cupy", ())))
    if util.find_spec("cupy") is None:
        return [Check("CuPy", "fault", "it is not installed, and the samples need it", fix)]
    fix = f"pip uninstall -y {' '.join(installed)} && {fix}" if installed else fix
    if len(installed) > 1:
        detail = f"{' and '.join(installed)} overwrite each other's files"
        return [Check("CuPy", "fault", detail, fix)]
    try:
        import cupy
    except ImportError as error:
        return [Check("CuPy", "fault", f"it does not load: {' '.join(str(error).split())}", fix)]
    (its_major,) = _cudart.cupy_majors() or [major]
    detail = f"{cupy.__version__}, for CUDA {its_major}"
    if its_major == major:
        return [Check("CuPy", "ok", detail), _nvrtc(major)]
    detail += f", and Holoscan is for CUDA {major}"
    return [Check("CuPy", "warning", detail, fix), _nvrtc(its_major)]


def _nvrtc(major: int) -> Check:
    from cupy.cuda import nvrtc

    try:
        version = ".".join(map(str, nvrtc.getVersion()))
        program = nvrtc.createProgram("__global__ void nothing() {}", "nothing.cu", [], [])
        nvrtc.compileProgram(program, [])
    except (OSError, RuntimeError) as error:
        detail = f"CuPy can compile no kernel: {str(error).splitlines()[0]}"
        return Check("NVRTC", "fault", detail, _install("nvrtc", major))
    path = _cudart.loaded_path("libnvrtc.so")
    return Check("NVRTC", "ok", f"{version}, from {path}; it compiles a kernel")


def torch() -> list[Check]:
    if util.find_spec("torch") is None:
        return [Check("PyTorch", "absent", "it is not installed; only use_for_torch() needs it")]
    import torch

    version, fix = torch.__version__, f"Install a CUDA build of torch>={_TORCH_FOR_THREADS}"
    if torch.version.cuda is None:
        lack = "has no CUDA, so use_for_torch() refuses"
    elif version < _TORCH_FOR_POOLS:  # it compares as a version does
        lack = "is too old for use_for_torch()"
    elif version < _TORCH_FOR_THREADS:
        lack = "lets only one thread at a time be inside use_for_torch()"
    else:
        return [Check("PyTorch", "ok", f"{version}, for CUDA {torch.version.cuda}")]
    return [Check("PyTorch", "warning", f"{version} {lack}", fix)]


PROBES = {"Holoscan": holoscan, "CUDA": cuda, "CuPy": cupy, "PyTorch": torch}
