"""Finds out whether holopool will work on this machine.

Each probe runs in a process of its own, since a broken CUDA stack can crash or hang its caller.
"""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from holopool import _core
from holopool._cli.checks import installation, self_test
from holopool._cli.checks.check import Check
from holopool._cudart import count_devices

_PROBE_SECONDS, _SELF_TEST_SECONDS = 60, 28
_QUIET = {"HOLOSCAN_LOG_LEVEL": "ERROR", "PYTHONWARNINGS": "ignore"}
_ONLY_FOR_A_GPU = ("CuPy", "NVRTC", "PyTorch")


@dataclass(frozen=True)
class Report:
    gpu: str | None
    checks: list[Check]
    self_test: list[Check]
    self_test_seconds: float

    @property
    def faults(self) -> list[Check]:
        return [each for each in self.checks + self.self_test if each.status == "fault"]


def examine() -> Report:
    with ThreadPoolExecutor() as threads:
        checks = [check for each in threads.map(_run_apart, installation.PROBES) for check in each]
    if not count_devices()[0]:
        return Report(None, list(map(_without_a_gpu, checks)), [], 0)

    started, tests = time.monotonic(), []
    for name in self_test.PROBES:
        tests += _run_apart(name, started + _SELF_TEST_SECONDS - time.monotonic())
    return Report(_core.device_name(0), checks, tests, time.monotonic() - started)


def _without_a_gpu(check: Check) -> Check:
    harmless = check.status == "fault" and check.name in _ONLY_FOR_A_GPU
    return replace(check, status="warning") if harmless else check


def _run_apart(name: str, seconds: float = _PROBE_SECONDS) -> list[Check]:
    program = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as it; it._answer()"
    try:
        child = subprocess.run(
            [sys.executable, "-c", program, name],
            env=os.environ | _QUIET,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=max(0, seconds),
        )
    except subprocess.TimeoutExpired:
        fix = "See whether the GPU is busy or hung, with nvidia-smi, and try again"
        return [Check(name, "fault", "it did not finish in time", fix)]
    if child.returncode == 0:
        return [Check(**fields) for fields in json.loads(child.stdout.splitlines()[-1])]
    last_words = child.stderr.strip().splitlines()[-1:] or [f"exit code {child.returncode}"]
    if child.returncode < 0:
        last_words = [f"it crashed ({signal.strsignal(-child.returncode)})"]
    fix = "Mend any other fault first. If this one stays, report it with `holopool doctor --json`"
    if name in installation.PROBES:
        fix = f"Reinstall {name}, with its dependencies"
    return [Check(name, "fault", f"the check failed: {last_words[0]}", fix)]


def _answer() -> None:
    probe = (installation.PROBES | self_test.PROBES)[sys.argv[1]]
    print("\n" + json.dumps([vars(check) for check in probe()]))
