"""Fetches what the C++ apps need into the build folder, and builds those that are out of date."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from cpp_apps import BUILT, NAMES, SOURCES
from simulator import build

HEADERS, YAML, WHEELS = (BUILT / name for name in ("headers", "yaml-cpp", "wheels"))
_PACKAGES = ("holoscan-cu12==3.8.0", "wheel-axle-runtime", "filelock")
_PACKAGES += tuple(f"nvidia-cuda-{name}-cu12" for name in ("runtime", "nvcc", "cccl"))
_LINKED = (
    "holoscan_core",
    "holoscan_logger",
    "holoscan_profiler",
    "gxf_core",
    "gxf_std",
    "gxf_logger",
)
_LINKED += ("gxf_app", "gxf_cuda", "gxf_rmm", "gxf_serialization", "gxf_ucx", "gxf_multimedia")
_LINKED += ("holoscan_op_ping_tensor_tx", "holoscan_op_ping_tensor_rx")


def fetch():
    create = ("micromamba", "create", "-q", "-y", "-c", "conda-forge", "-p")
    if not HEADERS.exists():
        # By its address, so that none of its dependencies is needed.
        search = ("micromamba", "search", "--json", "-c", "conda-forge", "libholoscan-dev=3.8")
        build.run(
            *create,
            HEADERS,
            json.loads(subprocess.check_output(search))["result"]["pkgs"][0]["url"],
        )
    if not YAML.exists():
        build.run(*create, YAML, "--no-deps", "yaml-cpp=0.8")
    if not WHEELS.exists():
        build.run(sys.executable, "-m", "venv", WHEELS)
        build.run(WHEELS / "bin/python", "-m", "pip", "install", "--no-deps", *_PACKAGES)
        build.run(WHEELS / "bin/python", "-c", "")  # the wheel makes its links as Python starts


def compile_app(name):
    source, program = SOURCES / f"{name}.cpp", BUILT / name
    changed = max(path.stat().st_mtime for path in (source, SOURCES / "common.h"))
    if program.exists() and program.stat().st_mtime > changed:
        return
    (packages,) = WHEELS.glob("lib/python*/site-packages")
    includes = [HEADERS / "include" / each for each in ("", "gxf", "3rdparty", "3rdparty/ucx")]
    includes += [YAML / "include", *packages.glob("nvidia/*/include")]
    folders = [packages / "holoscan/lib", packages / "nvidia/cuda_runtime/lib", YAML / "lib"]
    build.run(
        *(build.CXX, "-std=c++17", "-O2", "-Wall", "-Werror", "-DFMT_HEADER_ONLY", source),
        *(f"-isystem{each}" for each in includes),
        *(option for each in folders for option in (f"-L{each}", f"-Wl,-rpath,{each}")),
        *("-Wl,--no-as-needed", "-l:libcudart.so.12", "-Wl,--as-needed"),
        *(f"-l{each}" for each in (*_LINKED, "yaml-cpp")),
        *("-Wl,--disable-new-dtags", "-Wl,--allow-shlib-undefined", "-o", program),
    )


if __name__ == "__main__":
    fetch()
    with ThreadPoolExecutor(2) as compilers:
        list(compilers.map(compile_app, NAMES))
