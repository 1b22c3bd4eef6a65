"""Runs the tests of tests/engine on a build with the address and behaviour sanitizers."""

import os
import subprocess
import sys
import tempfile

from break_it import rebuild
from simulator import build, search_path
from support.processes import ROOT

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def main():
    # The C++ library too, or the sanitizer cannot find the function that throws.
    names = ("libasan.so", "libstdc++.so")
    libraries = [build.run(build.CXX, f"-print-file-name={name}").strip() for name in names]
    build.runtime()
    variables = {
        "LD_PRELOAD": " ".join(libraries),
        # Python leaks by design. The stress run looks for the engine's leaks.
        "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
        "PYTHONMALLOC": "malloc",
        # The sanitizer wraps dlopen, so NVRTC no longer finds the library that lies beside it.
        "LD_LIBRARY_PATH": search_path(
            "LD_LIBRARY_PATH", *(it.parent for it in build.wheel_libraries("nvrtc"))
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        tree = rebuild.copy_of_the_tree(folder)
        core = rebuild.core(tree, f"-Ccmake.define.CMAKE_CXX_FLAGS={FLAGS}")
        command = [
            *rebuild.engine_tests(core),
            "--maxfail=0",
            "--capture=sys",
            ROOT / "tests/engine",
        ]
        return subprocess.run(command, env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main())
