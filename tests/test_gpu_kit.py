"""The kit's runner goes on after a failure, a crash and a hang, and can stop and resume."""

import json
import threading
import time

import pytest

from gpu_kit import run
from gpu_kit.results import Results
from gpu_kit.runner import Runner
from gpu_kit.steps import PARTS, STEPS, Step
from support import processes
from support.processes import ROOT, TESTS, environment, python

TROUBLE = """
import ctypes, os, pytest
def test_fails(): assert 1 == 2
def test_crashes(): os.abort()
@pytest.fixture
def hangs_with_the_gil():
    yield
    ctypes.PyDLL(None).sleep(600)
def test_fails_and_then_hangs(hangs_with_the_gil): assert False
def test_passes(): assert True
@pytest.mark.gpu
def test_needs_hardware(): assert True
def test_with_managed_memory(): assert True
"""
SLOW_ONCE = """
import os, time
def test_first(): open({log!r}, "a").write("first ")
def test_slow_once():
    if not os.path.exists({log!r} + "2"):
        open({log!r} + "2", "w").close(), time.sleep(600)
"""


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/conftest.py").symlink_to(TESTS / "conftest.py")
    (tmp_path / "pyproject.toml").symlink_to(ROOT / "pyproject.toml")
    return Runner(tmp_path, environment(), time.monotonic() + 100, simulate=True, managed=False)


def steps_of(runner, options="", **sources):
    for name, source in sources.items():
        (runner.source / f"tests/test_{name}.py").write_text(source)
    return [Step("safety", "tests", name, f"{options} tests/test_{name}.py") for name in sources]


@pytest.mark.parametrize("options", ["", "-n2"])
def test_a_crash_or_a_hang_loses_one_test_and_leaves_its_stack(runner, tmp_path, options):
    steps, runner.test_seconds = steps_of(runner, options, trouble=TROUBLE), 2
    results = Results(tmp_path / "out.json", {}, steps)
    run.run_steps(runner, steps, results)

    written = json.loads((tmp_path / "out.json").read_text())
    assert (written["ok"], written["finished"]) == (False, True)
    assert written["steps"][0]["counts"] == {"failed": 3, "passed": 1, "skipped": 2}
    reasons = {each["test"].split("::")[1]: each["reason"] for each in written["failures"]}
    assert "assert 1 == 2" in reasons["test_fails"]
    assert " in test_crashes\n" in reasons["test_crashes"]
    assert " in hangs_with_the_gil\n" in reasons["test_fails_and_then_hangs"]
    assert written["needs_real_hardware"] == ["tests/test_trouble.py::test_needs_hardware"]


def test_it_resumes_with_the_test_that_was_cut_short(runner, tmp_path):
    log, path = tmp_path / "log", tmp_path / "out.json"
    steps = steps_of(runner, slow=SLOW_ONCE.format(log=str(log)), last="def test_it(): assert True")

    def end_the_time_in_the_slow_test():
        while not log.with_name("log2").exists():
            time.sleep(0.05)
        runner.deadline = 0

    threading.Thread(target=end_the_time_in_the_slow_test, daemon=True).start()
    run.run_steps(runner, steps, first := Results(path, {"source": 1}, steps))
    assert [step["status"] for step in first.steps.values()] == ["unfinished", "not run"]
    assert not json.loads(path.read_text())["ok"]

    with pytest.raises(ValueError, match="source differs"):
        Results(path, {"source": 2}, steps).take_over(path)
    (second := Results(path, {"source": 1}, steps)).take_over(path)
    runner.deadline = time.monotonic() + 100
    run.run_steps(runner, steps, second)
    assert [step["counts"] for step in second.steps.values()] == [{"passed": 2}, {"passed": 1}]
    assert (json.loads(path.read_text())["ok"], log.read_text()) == (True, "first ")


def test_a_process_that_makes_no_progress_is_ended(runner):
    result, _ = runner.python("-c", "import time; time.sleep(600)", limit=0.3)
    assert result["status"] == "timed out"


def test_a_child_that_hangs_leaves_its_stack(monkeypatch):
    monkeypatch.setattr(processes, "CHILD_SECONDS", 4)
    source = "import time\ndef hangs_here(): time.sleep(600)\nhangs_here()"
    with pytest.raises(TimeoutError, match="in hangs_here"):
        processes.holopool("run", "-c", source)


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    result = python("-m", "gpu_kit.run", "--output", tmp_path / "out.json", code=1)
    assert "There is no GPU here" in result.stdout


def test_safety_comes_first_and_speed_last():
    assert [step.part for step in STEPS] == sorted((step.part for step in STEPS), key=PARTS.index)


def test_every_gpu_test_is_in_a_step():
    named = " ".join(step.arguments for step in STEPS)
    assert all(str(path.relative_to(ROOT)) in named for path in TESTS.glob("gpu/test_*.py"))
