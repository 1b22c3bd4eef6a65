"""The kit's runner goes on after a failure, a crash and a hang, and loses no outcome."""

import json
from argparse import Namespace

from gpu_kit import run
from support.processes import ROOT, TESTS, environment, python

CASES = {
    "mixed": """
import pytest
def test_fails(): assert 1 == 2
def test_passes(): assert True
@pytest.mark.gpu
def test_needs_hardware(): assert True
def test_with_managed_memory(): assert True
""",
    "crash": "import os\ndef test_passes(): assert True\ndef test_crashes(): os.abort()",
    "hang": "import time\ndef test_hangs(): time.sleep(600)",
    "sound": "def test_passes(): assert True",
}


def test_every_step_runs_and_is_written_down(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/conftest.py").symlink_to(TESTS / "conftest.py")
    (tmp_path / "pyproject.toml").symlink_to(ROOT / "pyproject.toml")
    kit = run.Run(Namespace(simulate=True, managed=False, output=tmp_path / "out.json"), tmp_path)
    kit.source, kit.variables = tmp_path, environment()
    for name, source in CASES.items():
        (tmp_path / f"tests/test_{name}.py").write_text(source)
        kit.suite(name, 3 if name == "hang" else 60, f"tests/test_{name}.py")
    assert not kit.write(finished=True)

    result = json.loads((tmp_path / "out.json").read_text())
    mixed, crash, *_ = steps = result["steps"]
    assert [step["status"] for step in steps] == ["failed", "failed", "timed out", "passed"]
    assert mixed["counts"] == {"failed": 1, "passed": 1, "skipped": 2}
    assert "assert 1 == 2" in mixed["failures"][0]["reason"]
    assert crash["counts"] == {"passed": 1, "unfinished": 1}
    assert result["needs_real_hardware"] == ["tests/test_mixed.py::test_needs_hardware"]


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    result = python("-m", "gpu_kit.run", "--output", tmp_path / "out.json", code=1)
    assert "There is no GPU here" in result.stdout
    assert not json.loads((tmp_path / "out.json").read_text())["ok"]


def test_every_gpu_test_is_in_a_suite():
    named = " ".join(arguments for _, arguments in run.SUITES.values())
    assert all(str(path.relative_to(ROOT)) in named for path in TESTS.glob("gpu/test_*.py"))
