"""Installs a kit into a folder, with no network, and leaves the machine's Python as it was."""

import csv
import os
import platform
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from simulator import build

# Import names. The kit has no room for these, so its machine must have them.
NEEDED = (
    "PIL cloudpickle cupy hypothesis jinja2 matplotlib numpy packaging pathspec pip pytest "
    "pytest_timeout rich xdist yaml"
)


def _check_the_machine():
    here = f"Python {sys.version_info.major}.{sys.version_info.minor} on {platform.machine()}"
    if here != "Python 3.12 on x86_64":
        sys.exit(f"The kit's Holoscan is for Python 3.12 on x86_64, and this is {here}; set PYTHON")
    missing = [name for name in NEEDED.split() if find_spec(name) is None]
    missing += [name for name in ("cmake", build.CXX) if shutil.which(name) is None]
    if missing:
        sys.exit(f"This machine lacks {', '.join(missing)}; docs/gpu.md lists what it needs")


def _link_holoscans_libraries(site):
    """Its wheel leaves this to a hook that does not run under `pip --target`."""
    for listing in site.glob("holoscan*.dist-info/symlinks.txt"):
        for name, target, _ in csv.reader(listing.read_text().splitlines()):
            (site / name.partition("purelib/")[2]).symlink_to(target)


def main(kit, work):
    _check_the_machine()
    site = work / "site"
    shutil.copytree(kit / "source", work / "source")
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site)
    build.run(*pip, *kit.glob("wheels/*.whl"))
    _link_holoscans_libraries(site)
    build.run(
        *pip, "--no-build-isolation", work / "source", env=os.environ | {"PYTHONPATH": str(site)}
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
