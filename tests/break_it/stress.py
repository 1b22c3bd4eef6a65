"""Builds the stress programs with the engine, and runs them on the simulated runtime."""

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
PIPELINES = SOURCE.with_name("stress_pipelines.cpp")


def program(*flags, source=SOURCE):
    """With the engine's invariants checked."""
    simulator = build.runtime(*flags)

    options = ("-std=c++17", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", *flags)
    compiler = (build.CXX, *options, "-DHOLOPOOL_DEBUG", f"-I{NATIVE}")

    def make_engine(target):
        whole = target.with_name("all.cpp")
        whole.write_text("".join(f'#include "{it}"\n' for it in ENGINE if it.suffix == ".cpp"))
        build.run(*compiler, "-c", whole, "-o", target)

    def make(target):
        linking = (engine, simulator, "-ldl", f"-Wl,-rpath,{simulator.parent}")
        build.run(*compiler, f'-DSIMULATOR="{simulator}"', source, *linking, "-o", target)

    engine = build.built_once("engine.o", [Path(__file__), *ENGINE, *flags], make_engine)
    inputs = [source, SOURCE.with_suffix(".h"), str(engine), str(simulator)]
    return build.built_once(source.stem, inputs, make)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--operations", type=int, default=10_000_000)
    parser.add_argument("--sanitize", help="as for -fsanitize, such as address,undefined or thread")
    options = parser.parse_args()
    flags = [f"-fsanitize={options.sanitize}", "-fno-sanitize-recover=all", "-g"]
    for source, share in ((SOURCE, 1), (PIPELINES, 10)):  # a tick is about ten operations
        path = program(*flags * bool(options.sanitize), source=source)
        if code := subprocess.run(
            [path, options.seed, str(options.operations // share)]
        ).returncode:
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
