"""A pytest plugin that writes each outcome as it comes, so that a crash loses none of them."""

import json


class Outcomes:
    def __init__(self, path):
        self._path = path

    def _write(self, test, outcome, **more):
        with open(self._path, "a") as file:
            print(json.dumps({"test": test, "outcome": outcome, **more}), file=file)

    def pytest_runtest_logstart(self, nodeid):
        self._write(nodeid, "unfinished")  # a later line for the same test replaces this one

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            self._write(
                report.nodeid, "skipped", reason=report.longrepr[2].removeprefix("Skipped: ")
            )
        elif report.failed:
            self._write(report.nodeid, "failed", reason=report.longreprtext[-2500:])
        elif report.when == "call":
            self._write(report.nodeid, "passed")
