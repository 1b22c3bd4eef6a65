"""A leak is what an operator keeps more and more of, whatever its scratch buffers do."""

import json

import pytest

from support.processes import holopool

APP = """
import sys
import numpy as np
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator

class Worker(Operator):
    kept, number = [], 0

    def compute(self, *_):
        self.number += 1
        if self.number == 1:
            np.empty(64 * 2**20, "uint8")  # a peak that nothing later reaches
        self.kept.append(np.empty(2**16, "uint8"))
        exec(sys.argv[2])

app = Application(["app"])
app.add_operator(Worker(app, CountCondition(app, int(sys.argv[1])), name="worker"))
app.run()
"""


def leaks(frames, step):
    results = json.loads(holopool("run", "--json", "--sanitize", "-c", APP, frames, step).stdout)
    found = [each["operator"] for each in results["findings"] if each["kind"] == "leak"]
    assert found == [row["operator"] for row in results["operators"] if row["growing"]]
    return found


@pytest.mark.parametrize("frames", [16, 300])
def test_a_leak_is_found_below_an_earlier_peak(frames):
    assert leaks(frames, "") == ["worker"]


@pytest.mark.parametrize(
    "step",
    [
        "del self.kept[:-40]",
        "self.number % 16 or self.kept.clear()",
        "self.number % 51 or self.kept.clear()",
    ],
    ids=["a history", "batches", "two long batches"],
)
def test_what_is_let_go_again_is_no_leak(step):
    assert leaks(100, step) == []
