"""Builds the simulated libcudart, and the stand-ins for NVIDIA's other libraries."""

import fcntl
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"
CXX = os.environ.get("CXX", "c++")
FLAGS = ("-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-fPIC")
SOURCES = sorted(HERE.glob("*.cpp"))
NPP, DRIVER = HERE / "libraries/npp.cpp", HERE / "libraries/driver.cpp"
CONTEXTS = HERE / "libraries/contexts.cpp"
_NPP_NOT_IMPLEMENTED, _NO_DEVICE, _NOT_SUPPORTED = -2, 100, 801


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{command[:4]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def digest_of(inputs):
    """Of files' contents, and of anything else as text."""
    digest = hashlib.sha256()
    for each in inputs:
        digest.update(each.read_bytes() if isinstance(each, Path) else str(each).encode())
    return digest.hexdigest()[:16]


def built_once(name, inputs, make):
    """The file that `make(path)` writes, kept for as long as its inputs stay the same."""
    target = BUILD / "tests" / digest_of(inputs) / name
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            partial = target.with_name("partial")
            make(partial)
            partial.rename(target)
    return target


@functools.cache
def version_of(distribution):
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def cuda_major():
    return 13 if version_of("holoscan-cu13") or version_of("holoscan-core-cu13") else 12


def wheel_libraries(name):
    """NVIDIA's own `lib<name>`, from its wheel, if that is installed."""
    pattern = f"nvidia/*/lib/lib{name}.so.{cuda_major()}"
    return [path for entry in sys.path for path in Path(entry).absolute().glob(pattern)][:1]


def _package_folder(name):
    """With no import hook asked, since ours would come back here."""
    spec = importlib.machinery.PathFinder.find_spec(name)
    return Path(spec.submodule_search_locations[0]) if spec else None


def _symbols_that_holoscan_imports():
    folder = _package_folder("holoscan")
    libraries = [path for path in folder.rglob("*.so*") if not path.is_symlink()] if folder else []
    return run("nm", "-D", "--undefined-only", *libraries) if libraries else ""


def _with_stubs(path, sources, wanted, answer):
    """One file of `sources`, in which each `wanted` function that they lack gives `answer`."""
    written = set(re.findall(r"\b(\w+)[(,]", "".join(map(Path.read_text, sources))))
    path.write_text(
        "".join(f'#include "{source}"\n' for source in sources)
        + "".join(
            f"SIM_API int {name}() {{ return {answer}; }}\n" for name in sorted(wanted - written)
        )
    )
    return path


def _link(target, soname, exported, *inputs):
    versions = target.with_name(f"{soname}.versions")
    versions.write_text(f"{soname} {{ global: {'; '.join(exported)}; local: *; }};")
    options = (f"-Wl,-soname,{soname}", f"-Wl,--version-script={versions}", "-Wl,-Bsymbolic")
    run(CXX, *FLAGS, "-shared", *options, *inputs, "-o", target)
    return target


def _npp_libraries(folder, imports, major):
    wanted = set(re.findall(r"(\w+)@libnpp", imports))
    source = _with_stubs(folder / "npp.cpp", [NPP], wanted, _NPP_NOT_IMPLEMENTED)
    run(CXX, *FLAGS, "-c", source, "-o", folder / "npp.o")
    names = [f"lib{name}.so.{major}" for name in ("nppc", "nppicc", "nppidei", "nppig")]
    return [_link(folder / name, name, ["npp*"], folder / "npp.o") for name in names]


@functools.cache
def runtime(*extra_flags):
    """The simulated libcudart. Loading it loads the stand-ins for NPP too."""
    major = cuda_major()
    soname = f"libcudart.so.{major}"

    def make(target):
        folder, imports = target.parent, _symbols_that_holoscan_imports()
        wanted = set(re.findall(r"(\w+)@libcudart", imports))
        source = _with_stubs(folder / "all.cpp", SOURCES, wanted, "sim::kNotSupported")
        npp = ("-Wl,--no-as-needed,-rpath,$ORIGIN", *_npp_libraries(folder, imports, major))
        options = ("-pthread", "-ftls-model=initial-exec", f"-DCUDA_MAJOR={major}", *extra_flags)
        _link(target, soname, ["cuda*", "__cuda*", "sim*"], *options, source, *npp)

    inputs = [*SOURCES, NPP, *sorted(HERE.glob("*.h")), HERE / "ptx/abi.h", Path(__file__)]
    return built_once(soname, [*inputs, version_of(f"holoscan-cu{major}"), *extra_flags], make)


def driver_for_holoscan_5(simulated):
    """It links libcuda. This one has the simulator's devices, or says that there are none."""

    def make(target):
        wanted = set(re.findall(r"U (cu[A-Z]\w+)", _symbols_that_holoscan_imports()))
        sources, answer = (
            ([DRIVER, CONTEXTS], _NOT_SUPPORTED) if simulated else ([HERE / "launch.h"], _NO_DEVICE)
        )
        source = _with_stubs(target.with_name("driver.cpp"), sources, wanted, answer)
        _link(target, "libcuda.so.1", ["cu*"], source, *([runtime()] if simulated else []))

    inputs = [
        Path(__file__),
        CONTEXTS,
        DRIVER,
        simulated and str(runtime()),
        version_of("holoscan-core-cu13"),
    ]
    return built_once("libcuda.so.1", inputs, make)


def driver():
    """A libcuda that loads and launches CuPy's kernels."""
    if version_of("holoscan-core-cu13"):
        return driver_for_holoscan_5(simulated=True)

    def make(target):
        _link(target, "libcuda.so.1", ["cu*"], DRIVER, runtime())

    return built_once("libcuda.so.1", [DRIVER, str(runtime())], make)
