"""Runs one app under `python`, and under holopool in each of its modes."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from support.processes import ROOT, abort, environment
from twins.source import source_of
from twins.traits import uses_cuda

MODES = ("run", "budget", "sanitize")
TIME_LIMIT = 90
_BLOCKING_CALLS = {
    f"cuda{name}"
    for name in (
        *("Malloc", "Free", "HostAlloc", "FreeHost", "Memcpy"),
        *("DeviceSynchronize", "StreamSynchronize", "EventSynchronize"),
    )
}


@dataclass
class Outcome:
    code: int | None  # None if it was stopped at the time limit
    printed: str  # on both streams
    results: dict = field(default_factory=dict)  # what holopool's --json gave
    figures: dict = field(default_factory=dict)  # `device` and `calls` only on the simulator
    budget: int | None = None
    output_under_tune: list[str] | None = None

    def lines(self, prefix):
        return re.findall(f"^{re.escape(prefix)} (.*)", self.printed, re.M)

    @property
    def output(self):
        return self.lines("output:")

    @property
    def violations(self):
        return re.findall(r"\[simulator\] (.*)", self.printed)

    @property
    def blocking_calls(self):
        return sum(
            n for name, n in self.figures.get("calls", {}).items() if name in _BLOCKING_CALLS
        )


def runtime_of(plan, cuda_runtime):
    """An app with no work for a GPU runs with none."""
    return cuda_runtime if uses_cuda(plan) else "host"


def arguments_of(plan):
    return ["--", "-x"] if plan.has("TakesArguments") else []


def variables_to_repeat(plan, cuda_runtime, seed):
    """What a shell needs before the command, to run the app as it was run here."""
    runtime = runtime_of(plan, cuda_runtime)
    if runtime == "simulated":
        return f"SIMULATOR_SEED={seed} PYTHONPATH={shlex.quote(str(ROOT / 'devtools'))}"
    names = ["LD_LIBRARY_PATH", *["CUDA_VISIBLE_DEVICES"] * (runtime == "host")]
    names.append("PYTHONPATH")
    return " ".join(f"{name}={shlex.quote(environment(runtime)[name])}" for name in names)


def run(plan, mode, cuda_runtime="simulated", seed=0, **more_variables):
    """`mode` is "python" or one of MODES. Gives None if `tune` has no budget for the app."""
    with tempfile.TemporaryDirectory(prefix="twin-") as name:
        folder = Path(name)
        (folder / "app.py").write_text(source_of(plan))
        variables = environment(runtime_of(plan, cuda_runtime), seed) | more_variables
        app = ["app.py", *arguments_of(plan)]
        if mode == "python":
            records = {"TWIN_RECORDS": "1"} if uses_cuda(plan) else {}
            return _start(folder, variables | records, app)
        options, budget = ["--sanitize"] * (mode == "sanitize"), None
        if mode == "budget":
            tuned = _start(folder, variables, ["-m", "holopool", "tune", "--json", *app])
            if tuned.code != 0 or tuned.violations:
                return tuned
            if not tuned.results["budget"]:
                return None
            budget = tuned.results["budget"]["suggested"]
            options = ["--budget", f"{budget}B"]
        outcome = _start(folder, variables, ["-m", "holopool", "run", "--json", *options, *app])
        outcome.budget = budget
        outcome.output_under_tune = tuned.output if budget else None
        return outcome


def run_with(plan, options, cuda_runtime="simulated", seed=0):
    """Under `holopool run`, with these options."""
    launcher = ["-m", "holopool", "run", "--json", *options]
    return run_source(source_of(plan), plan, launcher, cuda_runtime, seed)


def run_source(source, plan, launcher, cuda_runtime="simulated", seed=0):
    """`launcher` is what `python` is given before the app."""
    with tempfile.TemporaryDirectory(prefix="twin-") as name:
        Path(name, "app.py").write_text(source)
        command = [*launcher, "app.py", *arguments_of(plan)]
        return _start(Path(name), environment(runtime_of(plan, cuda_runtime), seed), command)


def _start(folder, variables, arguments):
    out, errors, figures = (folder / name for name in ("out", "errors", "figures"))
    figures.unlink(missing_ok=True)
    paths = os.pathsep.join([str(Path(__file__).with_name("startup")), variables["PYTHONPATH"]])
    variables = variables | {
        "PYTHONPATH": paths,
        "TWIN_FIGURES": str(figures),
        "TMPDIR": str(folder),
    }
    with out.open("w") as stdout, errors.open("w") as stderr:
        options = {"cwd": folder, "env": variables, "stdout": stdout, "stderr": stderr}
        with subprocess.Popen([sys.executable, *arguments], **options) as child:
            try:
                code = child.wait(TIME_LIMIT)
            except subprocess.TimeoutExpired:
                code = None
                abort(child.pid)
            finally:
                child.kill()
    text = out.read_text(errors="replace")
    outcome = Outcome(code, errors.read_text(errors="replace") + "\n" + text)
    if "--json" in arguments and text and code is not None:
        outcome.results = json.loads(text)
    if figures.exists():
        outcome.figures = json.loads(figures.read_text())
    return outcome
