"""Makes the installed CuPy see the simulator.

Its wheel links the CUDA runtime statically, so its one runtime module is rebuilt from the sdist
with dynamic linking. Pools, arrays and copies then work. Kernels compile, and then do nothing.
"""

import ctypes
import importlib.util
import os
import re
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from simulator import build

MODULE = "cupy_backends.cuda.api.runtime"
_FOR_CUDA = {  # the version that the module is built for, and what building it needs
    12: (12090, "Cython>=3,<3.2", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"),
    13: (13000, "Cython>=3.1,<3.3", "nvidia-cuda-crt==13.0.*", "nvidia-cuda-runtime==13.0.*"),
}


def runtime_module():
    version, simulator = build.version_of(f"cupy-cuda{build.cuda_major()}x"), build.runtime()

    def make(target):
        with tempfile.TemporaryDirectory() as folder:
            _build(Path(folder), version, simulator, target)

    return build.built_once("runtime.so", [Path(__file__), simulator, version, sys.version], make)


def _build(work, version, simulator, target):
    pip, tools = (sys.executable, "-m", "pip"), work / "tools"
    cuda_version, *needs = _FOR_CUDA[build.cuda_major()]
    build.run(*pip, "install", "--target", tools, *needs)
    stub = os.environ | {"CUPY_INSTALL_USE_STUB": "1"}  # so that pip needs no CUDA toolkit
    build.run(
        *pip, "download", "--no-deps", "--no-binary=cupy", f"cupy=={version}", cwd=work, env=stub
    )
    with tarfile.open(next(work.glob("cupy-*.tar.gz"))) as sdist:
        sdist.extractall(work, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    source = work / f"cupy-{version}"

    settings = f"CUPY_CUDA_VERSION={cuda_version},CUPY_HIP_VERSION=0,CUPY_USE_CUDA_PYTHON=False"
    build.run(
        *(
            sys.executable,
            "-m",
            "cython",
            "--cplus",
            "-3",
            "-E",
            settings,
            "-o",
            work / "module.cpp",
        ),
        *("-X", "legacy_implicit_noexcept=True", MODULE.replace(".", "/") + ".pyx"),
        cwd=source,
        env=os.environ | {"PYTHONPATH": str(tools)},
    )
    (work / "cuda_profiler_api.h").write_text(
        'extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();\n'
    )
    includes = [work, sysconfig.get_path("include"), source / "cupy_backends/cuda/api"]
    includes += tools.glob("nvidia/*/include")
    flags = [f"-I{folder}" for folder in includes]
    build.run(build.CXX, "-c", "-fPIC", "-w", *flags, "module.cpp", cwd=work)

    wanted = set(re.findall(r"U (cuda\w+)", build.run("nm", work / "module.o")))
    missing = wanted - set(re.findall(r"T (cuda\w+)", build.run("nm", "-D", simulator)))
    stubs = "".join(f'extern "C" int {name}() {{ return 801; }}\n' for name in sorted(missing))
    (work / "stubs.cpp").write_text(stubs)
    build.run(
        build.CXX, "-shared", "-fPIC", "module.o", "stubs.cpp", simulator, "-o", target, cwd=work
    )


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == MODULE:
            return importlib.util.spec_from_file_location(name, runtime_module())
        return None


def install():
    """Call it after loading the simulator, and before importing CuPy."""
    if not build.version_of("holoscan-core-cu13"):  # which has a libcuda of its own
        ctypes.CDLL(str(build.driver()))
    sys.meta_path.insert(0, _Finder)
