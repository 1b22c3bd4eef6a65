"""Makes the kit: one folder with this source, the wheels that its machine lacks, and `run`."""

import shutil
import sys

from simulator import build
from support.processes import ROOT

KIT = ROOT / "gpu-kit"
MOST_BYTES = 60_000_000
WHEELS = (
    "holoscan-cu13==4.6.*",
    "pydicom>=3",
    "nanobind>=3,<4",
    "scikit-build-core>=0.11",
    "apache-tvm-ffi",
    "chardet>=7.4",
    "ml_dtypes",
    "msgspec",
    "prometheus_client",
    "typing-extensions",
    "wrapt",
)
TARGET = (
    "--python-version=3.12",
    "--platform=manylinux_2_35_x86_64",
    "--platform=manylinux_2_28_x86_64",
    "--only-binary=:all:",
)
FOLDERS = (
    "apps",
    "benchmarks",
    "configs",
    "devtools",
    "holopool",
    "native",
    "operators",
    "resources",
    "tests",
)
FILES = ("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml")
LAUNCHER = """#!/bin/sh
# Installs holopool under the temporary folder, and tests it. It needs no network. Try --help.
kit=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH="$kit/source/devtools${PYTHONPATH:+:$PYTHONPATH}" \\
  exec "${PYTHON:-python3}" -B -m gpu_kit.run --install-from "$kit" "$@"
"""


def copy_source(target):
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in FILES:
        shutil.copy(ROOT / name, target)


def main():
    for part in ("source", "wheels"):  # a result that was left in the folder stays
        shutil.rmtree(KIT / part, ignore_errors=True)
    copy_source(KIT / "source")
    pip = (sys.executable, "-m", "pip", "download", "--no-deps", *TARGET)
    build.run(*pip, "--dest", KIT / "wheels", *WHEELS)
    shutil.copy(ROOT / "docs/gpu.md", KIT / "README.md")
    (KIT / "run").write_text(LAUNCHER)
    (KIT / "run").chmod(0o755)

    size = sum(path.stat().st_size for path in KIT.rglob("*") if path.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{KIT} has {size:,} bytes, and the most is {MOST_BYTES:,}; drop a wheel")
    print(f"{KIT.name}/ has {size / 1e6:.1f} MB. On the GPU machine, run `sh {KIT.name}/run`.")


if __name__ == "__main__":
    main()
