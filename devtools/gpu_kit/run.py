"""Runs the doctor, the GPU tests and short benchmarks, and writes one JSON file.

It stops when its time is up, and --resume goes on from there. The exit code is 0 if all passed, 1
if anything failed, and 3 if nothing has failed yet but steps are left.
"""

import argparse
import ctypes
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gpu_kit.runner import Runner
from gpu_kit.steps import PARTS, STEPS
from simulator import build, search_path

NEEDS_A_GPU = "needs a real GPU"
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
_GOOD, _TO_DO = ("passed", "skipped"), ("unfinished", "not run")


def has_a_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def source_version():
    paths = (path for name in _FOLDERS for path in sorted((SOURCE / name).rglob("*.*")))
    return build.digest_of(it for it in paths if it.is_file() and "__pycache__" not in it.parts)


class Results:
    """The JSON is replaced after every step, so that a run that is cut off leaves what it has."""

    def __init__(self, path, setting, steps):
        self._path, self.setting = path, setting
        self.steps = {each.title: {"part": each.part, "status": "not run"} for each in steps}

    def take_over(self, path):
        earlier = json.loads(path.read_text())
        if changed := [key for key, value in self.setting.items() if earlier[key] != value]:
            raise ValueError(f"its {changed[0]} differs from this run's")
        self.steps |= {it["name"]: it for it in earlier["steps"] if it["name"] in self.steps}

    def record(self, title, result):
        self.steps[title] = {"part": self.steps.get(title, {}).get("part")} | result
        counts = ", ".join(f"{count} {word}" for word, count in result.get("counts", {}).items())
        seconds = result.get("seconds", 0)
        print(f"{title:<44} {result['status']:<10} {seconds:>6.1f} s  {counts}", flush=True)
        self.write()

    def has_failed(self):
        return any(
            each["status"] not in _GOOD + _TO_DO or each.get("counts", {}).get("failed")
            for each in self.steps.values()
        )

    def left(self, parts=PARTS):
        steps = self.steps.items()
        return [title for title, it in steps if it["status"] in _TO_DO and it["part"] in parts]

    def write(self):
        tests = [test for step in self.steps.values() for test in step.get("tests", [])]
        summary = {"ok": not self.has_failed() and not self.left(), "finished": not self.left()}
        summary["failures"] = [each for each in tests if each["outcome"] == "failed"]
        needing = [each["test"] for each in tests if each.get("reason") == NEEDS_A_GPU]
        steps = [{"name": title} | step for title, step in self.steps.items()]
        whole = summary | self.setting | {"needs_real_hardware": needing, "steps": steps}
        partial = self._path.with_name(f"{self._path.name}.partial")
        partial.write_text(json.dumps(whole, indent=1))
        partial.replace(self._path)


def run_steps(runner, steps, results, parts=PARTS):
    for step in steps:
        started, earlier = time.monotonic(), results.steps[step.title]
        if step.title in results.left(parts) and started < runner.deadline:
            result = getattr(runner, step.kind)(step, earlier)
            seconds = earlier.get("seconds", 0) + time.monotonic() - started
            results.record(step.title, result | {"seconds": round(seconds, 1)})


def prepare(runner, kit, version):
    """Returns the result of the install, if that failed. A later run finds it installed."""
    work = build.BUILD / "gpu-tests"
    if kit:
        work = Path(tempfile.gettempdir(), f"holopool-kit-{os.getuid()}-{version}")
    work.mkdir(0o700, parents=True, exist_ok=True)
    if work.stat().st_uid != os.getuid():
        sys.exit(f"{work} is another user's; set TMPDIR to a folder of your own")
    if kit and not (work / "installed").exists():
        for name in ("source", "site"):  # what an install that was cut short left
            shutil.rmtree(work / name, ignore_errors=True)
        print("Installing. This takes a minute or two.", flush=True)
        result, _ = runner.python("-m", "gpu_kit.install", kit.absolute(), work, limit=600)
        if result["status"] != "passed":
            return result
        (work / "installed").touch()
    if kit:
        runner.source = work / "source"
        # The toolkit has NPP, which FormatConverterOp needs.
        libraries = [runner.variables.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
        runner.variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    # Not the source folder itself, whose `holopool` has no compiled module.
    link = work / "paths/benchmarks"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(runner.source / "benchmarks")
    folders = work / "site", runner.source / "devtools", link.parent
    runner.variables["PYTHONPATH"] = search_path("PYTHONPATH", *folders)
    if not runner.managed:
        runner.variables["SIMULATOR_NO_MANAGED"] = "1"
    return None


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
    if failure := prepare(runner, options.install_from, setting["source"]):
        results.record("install", failure | {"status": "failed"})
        print(failure["output"] or "The install ran out of time; raise --seconds.")
        return 1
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
