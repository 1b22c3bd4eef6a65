"""Runs the doctor, the GPU tests and short benchmarks, and writes one JSON file.

It stops when its time is up, and --resume goes on from there. The exit code is 0 if all passed, 1
if anything failed, and 3 if nothing has failed yet but steps are left.
"""

import argparse
import ctypes
import os
import sys
import time
from pathlib import Path

from gpu_kit import workspace
from gpu_kit.results import Results
from gpu_kit.runner import Runner
from gpu_kit.steps import PARTS, STEPS
from simulator import build

SOURCE = Path(__file__).parents[2]
_FOLDERS = (
    "apps",
    "benchmarks",
    "devtools",
    "holopool",
    "native",
    "operators",
    "resources",
    "tests",
)


def has_a_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def source_version():
    paths = (path for name in _FOLDERS for path in sorted((SOURCE / name).rglob("*.*")))
    return build.digest_of(it for it in paths if it.is_file() and "__pycache__" not in it.parts)


def run_steps(runner, steps, results, parts=PARTS):
    for step in steps:
        started, earlier = time.monotonic(), results.steps[step.title]
        if step.title in results.left(parts) and started < runner.deadline:
            result = getattr(runner, step.kind)(step, earlier)
            seconds = earlier.get("seconds", 0) + time.monotonic() - started
            results.record(step.title, result | {"seconds": round(seconds, 1)})


def _parser():
    parser = argparse.ArgumentParser(
        prog="gpu-kit/run",
        description=__doc__,
        epilog="docs/gpu.md, the kit's README.md, lists what it needs.",
    )
    parser.add_argument("--output", type=Path, default="gpu-results.json", help="(%(default)s)")
    parser.add_argument("--part", action="append", choices=PARTS, help="only this; may be repeated")
    parser.add_argument("--seconds", type=float, default=540, help="then it stops (%(default)s)")
    parser.add_argument(
        "--resume", nargs="?", const="", metavar="FILE", help="go on from FILE, or from the output"
    )
    parser.add_argument("--managed", action="store_true", help="test managed memory too")
    parser.add_argument("--simulate", action="store_true", help="rehearse on the simulator")
    parser.add_argument("--install-from", type=Path, help=argparse.SUPPRESS)
    return parser


def main():
    parser, started = _parser(), time.monotonic()
    options = parser.parse_args()
    if options.output.is_dir() or not os.access(f"{options.output.parent}/.", os.W_OK):
        parser.error(
            f"cannot write {options.output}; name a file in a folder that you can write to"
        )
    if not options.simulate and not has_a_gpu():
        print("There is no GPU here. To rehearse on the simulator, add --simulate.")
        return 1

    where, parts = "simulator" if options.simulate else "gpu", options.part or PARTS
    setting = {"runs_on": where, "source": source_version(), "managed": options.managed}
    results = Results(options.output, setting, STEPS)
    if options.resume is not None:
        earlier = Path(options.resume or options.output)
        try:
            results.take_over(earlier)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot resume from {earlier}: {error}; leave out --resume to start anew")

    deadline = started + options.seconds
    runner = Runner(SOURCE, dict(os.environ), deadline, options.simulate, options.managed)
    work = workspace.folder(options.install_from, setting["source"])
    if options.install_from:
        installed = workspace.install(runner, options.install_from, work)
        if installed["status"] == "unfinished":
            results.write()
            print("The time ran out during the install; raise --seconds.")
            return 3
        if installed["status"] != "passed":
            results.record("install", installed)
            print(installed["output"])
            return 1
        runner.source = work / "source"
    runner.variables |= workspace.variables(work, runner.source, options.managed)
    run_steps(runner, STEPS, results, parts)
    results.write()

    where = "the simulator, which proves nothing of a GPU" if options.simulate else "the GPU"
    if results.has_failed():
        print("Not all passed.")
    elif not results.left(parts):
        print(f"{' and '.join(options.part or ['all']).capitalize()} passed on {where}.")
    if left := results.left():
        print(f"{len(left)} steps are left. To go on, run it again with --resume.")
    print(f"See {options.output}.")
    return 1 if results.has_failed() else 3 if results.left(parts) else 0


if __name__ == "__main__":
    sys.exit(main())
