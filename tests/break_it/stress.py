"""Builds stress.cpp with the engine, and runs it on the simulated runtime."""

import argparse
import subprocess
import sys
from pathlib import Path

from simulator import build

NATIVE = build.HERE.parents[1] / "native"
ENGINE = sorted(
    path for name in ("errors.h", "cuda/*", "engine/**/*.*") for path in NATIVE.glob(name)
)
SOURCE = Path(__file__).with_suffix(".cpp")


def program(*flags, source=SOURCE):
    """With the engine's invariants checked."""
    simulator = build.runtime(*flags)

    def make(target):
        whole = target.with_name("all.cpp")
        sources = [*(path for path in ENGINE if path.suffix == ".cpp"), source]
        whole.write_text("".join(f'#include "{each}"\n' for each in sources))
        build.run(
            *(build.CXX, "-std=c++17", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"),
            *(
                *flags,
                "-DHOLOPOOL_DEBUG",
                f"-I{NATIVE}",
                f'-DSIMULATOR="{simulator}"',
                whole,
                simulator,
                "-ldl",
            ),
            *(f"-Wl,-rpath,{simulator.parent}", "-o", target),
        )

    inputs = [Path(__file__), source, *ENGINE, str(simulator)]
    return build.built_once(source.stem, inputs, make)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--operations", default="10000000")
    parser.add_argument("--sanitize", help="as for -fsanitize, such as address,undefined or thread")
    options = parser.parse_args()
    flags = [f"-fsanitize={options.sanitize}", "-fno-sanitize-recover=all", "-g"]
    path = program(*flags) if options.sanitize else program()
    return subprocess.run([path, options.seed, options.operations]).returncode


if __name__ == "__main__":
    sys.exit(main())
