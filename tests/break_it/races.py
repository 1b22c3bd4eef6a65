"""Runs each race of test_threads.py under ThreadSanitizer, and then many times with busy CPUs."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from break_it import rebuild
from engine.test_threads import RACES, command
from simulator import build
from support.processes import environment

# As pytest's --core does.
WITH_CORE = """
import importlib.util, runpy, sys
spec = importlib.util.spec_from_file_location("holopool._core", sys.argv.pop(1))
spec.loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def passes(case, *prefix, **variables):
    arguments = [sys.executable, *prefix, *command(case)]
    variables = environment() | {"OPENBLAS_NUM_THREADS": "1"} | variables
    result = subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=300)
    if result.returncode:
        print(f"{case} ended with {result.returncode}:\n{result.stderr[-3000:]}")
    return not result.returncode


def under_the_sanitizer():
    names = ("libtsan.so", "libstdc++.so")
    libraries = [build.run(build.CXX, f"-print-file-name={name}").strip() for name in names]
    with tempfile.TemporaryDirectory() as folder:
        flags = "-Ccmake.define.CMAKE_CXX_FLAGS=-fsanitize=thread -DHOLOPOOL_DEBUG"
        core = rebuild.core(rebuild.copy_of_the_tree(folder), flags)
        variables = {"LD_PRELOAD": " ".join(libraries), "TSAN_OPTIONS": "die_after_fork=0"}
        return sum(passes(case, "-c", WITH_CORE, core, **variables) for case in RACES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=200)
    times = parser.parse_args().times
    clean = under_the_sanitizer()
    print(f"{clean} of {len(RACES)} races are clean under ThreadSanitizer", flush=True)
    with ThreadPoolExecutor(2 * os.cpu_count()) as busy:  # twice as many processes as CPUs
        passed = sum(busy.map(passes, RACES * times))
    print(f"{passed} of {times * len(RACES)} runs passed with busy CPUs")
    return (clean, passed) != (len(RACES), times * len(RACES))


if __name__ == "__main__":
    sys.exit(main())
