"""Builds the sdist and a manylinux wheel in dist/, with install.py beside them.

For another architecture it needs that cross compiler, such as Debian's g++-aarch64-linux-gnu.
"""

import argparse
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from simulator import build
from support.processes import ROOT

DIST, TOOLS = ROOT / "dist", build.BUILD / "wheel-tools"


def for_another(architecture):
    compiler = f"{architecture}-linux-gnu-g++"
    if not shutil.which(compiler):
        sys.exit(f"{compiler} is missing; install g++-{architecture}-linux-gnu")
    suffix = sysconfig.get_config_var("EXT_SUFFIX").replace(platform.machine(), architecture)
    # This Python's headers serve, since both are 64-bit and little-endian.
    return {
        "CXX": compiler,
        "_PYTHON_HOST_PLATFORM": f"linux-{architecture}",
        "SETUPTOOLS_EXT_SUFFIX": suffix,
    }


def main():
    parser = argparse.ArgumentParser(prog="make wheel ARCH=", description=__doc__)
    parser.add_argument("architecture", nargs="?", default=platform.machine())
    architecture = parser.parse_args().architecture
    if not TOOLS.exists():
        build.run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--target",
            TOOLS,
            "auditwheel>=6.4",
            "build",
            "patchelf",
        )
    variables = os.environ | {
        "PYTHONPATH": str(TOOLS),
        "PATH": f"{TOOLS / 'bin'}:{os.environ['PATH']}",
    }
    if architecture != platform.machine():
        variables |= for_another(architecture)
        variables["AUDITWHEEL_LD_LIBRARY_PATH"] = f"/usr/{architecture}-linux-gnu/lib"

    DIST.mkdir(exist_ok=True)
    for old in DIST.glob(f"*-cp3{sys.version_info.minor}-*{architecture}.whl"):
        old.unlink()
    with tempfile.TemporaryDirectory() as folder:
        # It builds the wheel from the sdist, which proves that one whole.
        strict = "-Ccmake.define.HOLOPOOL_WERROR=ON"
        build.run(sys.executable, "-m", "build", strict, "--outdir", folder, ROOT, env=variables)
        (wheel,), (sdist,) = Path(folder).glob("*.whl"), Path(folder).glob("*.tar.gz")
        build.run(sys.executable, "-m", "auditwheel", "repair", "-w", DIST, wheel, env=variables)
        for file in (sdist, ROOT / "install.py"):
            shutil.copy(file, DIST)
    print(*sorted(path.relative_to(ROOT) for path in DIST.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
