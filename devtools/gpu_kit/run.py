"""Runs the doctor, the GPU tests and a short benchmark, and writes one JSON file.

Each step is a process of its own with a time limit, so a failure, a crash or a hang costs no other.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

NEEDS_A_GPU = "needs a real GPU"
TOTAL_SECONDS = 460
# These depend on timing, so each has the GPU to itself.
_RACES, _STALLS, _CAPTURES = (f"test_{name}.py" for name in ("races", "stalls", "captures"))
_PIPELINE = "test_pipeline.py"
_THE_REST = " ".join(f"--ignore-glob=*/{name}" for name in (_RACES, _STALLS, _CAPTURES, _PIPELINE))
_UNMODIFIED = "test_drop_in.py::test_an_unmodified_script_gives_the_same_output"
SUITES = {  # the time limit, and pytest's arguments
    "races": (70, f"tests/engine/{_RACES}"),
    "stalls and captures": (50, f"tests/engine/{_STALLS} tests/engine/{_CAPTURES}"),
    "races in pipelines": (40, f"tests/engine/{_PIPELINE}"),
    "pipelines": (90, f"tests/apps/{_PIPELINE} -m on_cuda"),
    "engine": (120, f"-n4 tests/engine {_THE_REST}"),
    "CuPy": (40, "tests/gpu/test_cupy.py"),
    "PyTorch": (60, "tests/gpu/test_torch.py"),
    "demo": (70, "-n3 tests/gpu/test_demo.py"),
    "C++ operators": (90, "-n4 tests/apps/test_cpp_operators.py"),
    "whole apps": (90, "-n4 tests/apps/test_whole_app.py -m on_cuda"),
    "sanitizer": (70, "-n6 tests/apps/test_sanitizer.py -m on_cuda"),
    "drop-in apps": (90, f"-n4 tests/apps/{_UNMODIFIED} -k cuda"),
    "InferenceOp and HolovizOp": (90, "-n3 tests/gpu/test_optional_operators.py"),
}
BENCHMARKS = {
    "against stock Holoscan": "gxf_pairs",
    "against CuPy, PyTorch and CUDA": "python_pairs",
    "CuPy on our routes": "libraries",
    "frame rate against stock": "frame_rate",
    "reserved against live bytes": "footprint",
}


def has_a_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


class Run:
    def __init__(self, options, work):
        self.options, self.work, self.started = options, work, time.monotonic()
        self.source, self.variables = Path(__file__).parents[2], dict(os.environ)
        self.steps, self.needs_a_gpu, self.runs_on = [], [], None

    def python(self, limit, *arguments, **variables):
        """Returns how it went, and what it printed."""
        started = time.monotonic()
        limit = max(0, min(limit, self.started + TOTAL_SECONDS - started))
        # Files, since a pipe would stay open for as long as any grandchild lives.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            child = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.work,
                env=self.variables | variables,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            try:
                status = "failed" if child.wait(limit) else "passed"
            except subprocess.TimeoutExpired:
                status = "timed out"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            out.seek(0), errors.seek(0)
            printed, complaints = (each.read().decode(errors="replace") for each in (out, errors))
        step = {"status": status, "seconds": round(time.monotonic() - started, 1)}
        if status != "passed":
            step |= {"exit_code": child.poll(), "output": (printed[-3000:] + complaints[-3000:])}
        return step, printed

    def python_json(self, limit, *arguments, **variables):
        step, printed = self.python(limit, *arguments, **variables)
        with contextlib.suppress(json.JSONDecodeError):  # it crashed, and `output` has the rest
            step["result"] = json.loads(printed)
        return step

    def add(self, name, step):
        self.steps.append({"name": name} | step)
        counts = ", ".join(f"{count} {word}" for word, count in step.get("counts", {}).items())
        print(
            f"{name:<44} {step['status']:<10} {step.get('seconds', 0):>6.1f} s  {counts}",
            flush=True,
        )
        self.write(finished=False)
        return step["status"] == "passed"

    def install(self):
        step, _ = self.python(200, "-m", "gpu_kit.install", self.options.install_from, self.work)
        self.source = self.work / "source"
        # The toolkit has NPP, which FormatConverterOp needs.
        libraries = [self.variables.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
        self.variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        if not self.add("install", step):
            print(step["output"])
        return step["status"] == "passed"

    def doctor(self):
        preload = {}
        if self.options.simulate:
            step, path = self.python(
                120, "-c", "from simulator import build; print(build.runtime())"
            )
            self.add("build the simulator", step)
            preload = {"LD_PRELOAD": path.strip()}
        step = self.python_json(100, "-m", "holopool", "doctor", "--json", **preload)
        tests = step.get("result", {}).get("self_test", [])
        self.needs_a_gpu += [
            f"doctor: {each['name']}" for each in tests if NEEDS_A_GPU in each["detail"]
        ]
        self.add("doctor", step)

    def suite(self, name, limit, arguments):
        log = self.work / f"{len(self.steps)}.jsonl"
        log.touch()
        arguments = [
            self.source / each if each.startswith("tests/") else each for each in arguments.split()
        ]
        arguments += ["--rehearse" if self.options.simulate else "--gpu", f"--outcomes={log}"]
        arguments += [] if self.options.managed else ["--no-managed"]
        step, _ = self.python(
            limit, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=60", *arguments
        )

        tests = {
            each["test"]: each for each in map(json.loads, log.read_text().splitlines())
        }.values()
        step["counts"] = Counter(each["outcome"] for each in tests)
        step["failures"] = [each for each in tests if each["outcome"] not in ("passed", "skipped")]
        step["skipped"] = Counter(each["reason"] for each in tests if each["outcome"] == "skipped")
        self.needs_a_gpu += [each["test"] for each in tests if each.get("reason") == NEEDS_A_GPU]
        if step["status"] == "passed" and not step["counts"]["passed"]:
            step["status"] = "skipped"
        self.add(f"tests: {name}", step)

    def benchmark(self, name, group):
        name = f"benchmark: {name}"
        if self.options.simulate and group in ("python_pairs", "libraries"):
            self.needs_a_gpu.append(name)
            self.add(name, {"status": "skipped"})
        else:
            only = "simulated" if self.options.simulate else "gpu"
            self.add(
                name,
                self.python_json(
                    50, "-m", "benchmarks", "--short", "--json", f"--only={only}", group
                ),
            )

    def everything(self):
        if not self.options.simulate and not has_a_gpu():
            self.add("find a GPU", {"status": "failed"})
            print("There is no GPU here. To rehearse on the simulator, add --simulate.")
            return
        self.runs_on = "simulator" if self.options.simulate else "gpu"
        if self.options.install_from and not self.install():
            return
        # Not the source folder itself, whose `holopool` has no compiled module.
        paths = self.work / "paths"
        paths.mkdir()
        (paths / "benchmarks").symlink_to(self.source / "benchmarks")
        folders = [
            self.work / "site",
            self.source / "devtools",
            paths,
            self.variables.get("PYTHONPATH"),
        ]
        self.variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))
        if not self.options.managed:
            self.variables["SIMULATOR_NO_MANAGED"] = "1"

        self.doctor()
        for name, group in BENCHMARKS.items():
            self.benchmark(name, group)
        for name, (limit, arguments) in SUITES.items():
            self.suite(name, limit, arguments)

    def write(self, finished):
        """After every step, so that a run that is cut off leaves what it has."""
        ok = finished and all(step["status"] in ("passed", "skipped") for step in self.steps)
        result = {
            "ok": ok,
            "finished": finished,
            "runs_on": self.runs_on,
            "seconds": round(time.monotonic() - self.started, 1),
            "needs_real_hardware": self.needs_a_gpu,
            "steps": self.steps,
        }
        self.options.output.write_text(json.dumps(result, indent=1))
        return ok


def main():
    parser = argparse.ArgumentParser(
        prog="gpu-kit/run",
        description=__doc__,
        epilog="docs/gpu.md, the kit's README.md, lists what it needs.",
    )
    parser.add_argument("--output", type=Path, default="gpu-results.json", help="(%(default)s)")
    parser.add_argument("--managed", action="store_true", help="test managed memory too")
    parser.add_argument("--simulate", action="store_true", help="rehearse on the simulator")
    parser.add_argument("--install-from", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.output.is_dir() or not os.access(f"{options.output.parent}/.", os.W_OK):
        parser.error(
            f"cannot write {options.output}; name a file in a folder that you can write to"
        )

    with tempfile.TemporaryDirectory() as work:
        run = Run(options, Path(work))
        run.everything()
    ok = run.write(finished=True)
    where = "the simulator, which proves nothing of a GPU" if options.simulate else "the GPU"
    print(f"All passed on {where}." if ok else "Not all passed.", f"See {options.output}.")
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
