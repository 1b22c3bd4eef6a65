"""Installs the wheel, the sdist and a git URL, each in a new environment, and runs two apps."""

import json
import os
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from simulator import build
from support import bare_app
from support.processes import ROOT, environment

PLAIN = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def check(source, variables):
    with tempfile.TemporaryDirectory(prefix="with a space ") as folder:
        options = {"cwd": folder, "env": PLAIN | variables}
        build.run(sys.executable, "-m", "venv", "env", **options)
        build.run("env/bin/python", "-m", "pip", "install", source, **options)
        frames = json.loads(build.run("env/bin/holopool", "demo", "--json", **options))["frames"]
        # The C++ app has the Holoscan of this environment, and not of the new one.
        options["env"] |= {"LD_LIBRARY_PATH": environment()["LD_LIBRARY_PATH"]}
        tuned = build.run("env/bin/holopool", "tune", "--json", bare_app.executable(), **options)
    assert frames, source
    assert json.loads(tuned)["pools"][0]["stock_arguments"]["num_blocks"] == 2, source
    print(f"{os.path.basename(source)} installs, and ran the demo and a C++ app", flush=True)


def main():
    (wheel,) = ROOT.glob(f"dist/*-cp3{sys.version_info.minor}-*{platform.machine()}.whl")
    sources = {
        next(ROOT.glob("dist/*.tar.gz")): {},
        f"git+{ROOT.as_uri()}": {},  # what is committed
        wheel: {"CXX": "false"},  # it must need no compiler
    }
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(check, sources, sources.values()))


if __name__ == "__main__":
    main()
