"""A pytest plugin that keeps each outcome as it comes, so that a crash or a hang loses one test.

All is in one folder: a line of JSON for each outcome, and a file of stacks for each test that did
not end. A test that has an outcome there already is not run again.
"""

import faulthandler
from pathlib import Path

import pytest

from gpu_kit.log import read_outcomes, stack_file, write_outcome


class Outcomes:
    def __init__(self, folder, seconds, is_a_worker):
        self._folder, self._seconds, self._is_a_worker = Path(folder), seconds, is_a_worker

    def _write(self, test, outcome, **more):
        if not self._is_a_worker:  # xdist passes its workers' reports on
            write_outcome(self._folder, {"test": test, "outcome": outcome, **more})

    def pytest_collection_modifyitems(self, items):
        outcomes = read_outcomes(self._folder).items()
        done = {test for test, each in outcomes if each["outcome"] != "unfinished"}
        items[:] = [item for item in items if item.nodeid not in done]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        """faulthandler's watchdog needs no GIL, which a hung call may hold."""
        path = stack_file(self._folder, item.nodeid)
        with path.open("w") as stacks:
            faulthandler.enable(stacks)
            faulthandler.dump_traceback_later(self._seconds, exit=True, file=stacks)
            try:
                return (yield)
            finally:
                faulthandler.cancel_dump_traceback_later()
                faulthandler.disable()
                path.unlink()

    def pytest_runtest_logstart(self, nodeid):
        self._write(nodeid, "unfinished")  # a later line for the same test replaces this one

    def pytest_runtest_logreport(self, report):
        if hasattr(report, "wasxfail"):
            self._write(report.nodeid, "failed as expected")
        elif report.skipped:
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self._write(report.nodeid, "skipped", reason=reason)
        elif report.failed:
            self._write(report.nodeid, "failed", reason=report.longreprtext[-6000:])
        elif report.when == "call":
            self._write(report.nodeid, "passed")
