"""Completes a conda environment, so that Holoscan 5 installs and loads on an older Linux.

Its wheel is tagged for glibc 2.39, and needs only 2.34. It also needs a newer libstdc++, which
the environment has, and a libcuda. `wheels` comes before the install, and `libraries` after it.
"""

import sys
from pathlib import Path

from simulator import build

HERE = Path(sys.prefix)


def wheels():
    folder, pip = HERE / "wheels", (sys.executable, "-m", "pip")
    only = ("--no-deps", "--platform=manylinux_2_39_x86_64", "--only-binary=:all:")
    build.run(*pip, "download", *only, "--dest", folder, "holoscan-core-cu13==5.0.*")
    retag = (sys.executable, "-m", "wheel", "tags", "--remove")
    build.run(*retag, "--platform-tag=manylinux_2_34_x86_64", *folder.glob("*_2_39_*.whl"))


def libraries():
    (folder := HERE / "stand-ins").mkdir(exist_ok=True)
    for library in (HERE / "lib/libstdc++.so.6", build.driver_for_holoscan_5(simulated=False)):
        (folder / library.name).unlink(missing_ok=True)
        (folder / library.name).write_bytes(library.read_bytes())


if __name__ == "__main__":
    {"wheels": wheels, "libraries": libraries}[sys.argv[1]]()
