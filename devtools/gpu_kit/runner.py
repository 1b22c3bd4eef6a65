"""Runs one step of the kit in a process of its own, so that it can cost no other step."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gpu_kit.log import read_outcomes, stack_file, write_outcome

TEST_SECONDS = 150  # above the limit on a test's own child, which gives that child's stacks
STEP_SECONDS = 240  # for a step that is not tests
_NO_TESTS_WERE_LEFT = 5


class Runner:
    """A step that `deadline` cuts short is "unfinished", and one past its own limit "timed out"."""

    def __init__(self, source, variables, deadline, simulate, managed):
        self.source, self.variables, self.deadline = source, variables, deadline
        self.simulate, self.managed, self.test_seconds = simulate, managed, TEST_SECONDS

    def python(self, *arguments, limit=STEP_SECONDS, progress=lambda: None):
        """Returns how it went, and what it printed. A change in `progress()` renews the limit."""
        # Files, since a pipe would stay open for as long as any grandchild lives.
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryFile("w+", errors="replace") as out,
            tempfile.TemporaryFile("w+", errors="replace") as errors,
        ):
            command = [sys.executable, *map(str, arguments)]
            options = {"cwd": folder, "env": self.variables, "stdout": out, "stderr": errors}
            child = subprocess.Popen(command, start_new_session=True, **options)
            try:
                status = self._wait(child, limit, progress)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            out.seek(0), errors.seek(0)
            printed, complaints = out.read(), errors.read()
        result = {"status": status}
        if status != "passed":
            result |= {"exit_code": child.wait(), "output": printed[-3000:] + complaints[-3000:]}
        return result, printed

    def _wait(self, child, limit, progress):
        latest, since = progress(), time.monotonic()
        while (now := time.monotonic()) < self.deadline:
            if (state := progress()) != latest:
                latest, since = state, now
            if now > since + limit:
                return "timed out"
            with contextlib.suppress(subprocess.TimeoutExpired):
                return "failed" if child.wait(0.2) else "passed"
        return "unfinished"

    def _with_json(self, *arguments):
        result, printed = self.python(*arguments)
        with contextlib.suppress(json.JSONDecodeError):  # it crashed, and `output` has the rest
            result["result"] = json.loads(printed)
        return result

    def doctor(self, step, earlier):
        return self._with_json(
            *["-m", "simulator"] * self.simulate, "-m", "holopool", "doctor", "--json"
        )

    def benchmark(self, step, earlier):
        only = f"--only={'simulated' if self.simulate else 'gpu'}"
        return self._with_json(
            "-m", "benchmarks", "--short", "--json", only, *step.arguments.split()
        )

    def tests(self, step, earlier):
        """After a crash or a hang, pytest is started again for the tests that are left."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for outcome in earlier.get("tests", []):
                write_outcome(folder, outcome)
            while True:
                result = self._pytest(step, folder)
                lost = self._fail_lost_tests(folder, result)
                if not lost or result["status"] == "unfinished":
                    break
            tests = [it for it in read_outcomes(folder).values() if it["outcome"] != "unfinished"]

        counts = Counter(each["outcome"] for each in tests)
        if result["status"] == "failed" and result["exit_code"] == _NO_TESTS_WERE_LEFT and tests:
            result = {"status": "passed"}
        if result["status"] == "passed" and (counts["failed"] or not counts["passed"]):
            result["status"] = "failed" if counts["failed"] else "skipped"
        return result | {"counts": counts, "tests": tests}

    def _pytest(self, step, folder):
        words = step.arguments.split()
        arguments = [self.source / each if each.startswith("tests/") else each for each in words]
        arguments += [f"--outcomes={folder}", f"--test-seconds={self.test_seconds}", "--timeout=0"]
        arguments += ["--rehearse" if self.simulate else "--gpu"]
        arguments += [] if self.managed else ["--no-managed"]
        # xdist would collect again in a new worker, and find that tests with outcomes have gone.
        arguments += ["--max-worker-restart=0", "-q", "-p", "no:cacheprovider"]
        arguments += ["-p", "no:faulthandler"]  # it would cancel our watchdog when a test fails
        # This limit is for a hang outside any test, as in an import or at exit.
        options = {"limit": self.test_seconds + 30, "progress": lambda: read_outcomes(folder)}
        return self.python("-m", "pytest", *arguments, **options)[0]

    def _fail_lost_tests(self, folder, result):
        """Gives each test that hung or crashed its stacks. One that the deadline cut has none."""
        lost = []
        for test in read_outcomes(folder):
            path = stack_file(folder, test)
            did_not_end = path.exists() and result["status"] != "unfinished"
            stacks = path.read_text() if path.exists() else ""
            path.unlink(missing_ok=True)
            if stacks or did_not_end:
                reason = stacks[:6000] or "its process ended, and left no stack"
                lost.append({"test": test, "outcome": "failed", "reason": reason})
        for outcome in lost:
            write_outcome(folder, outcome)
        return lost
