"""A slice of `make stress`."""

import subprocess
from pathlib import Path

import pytest

from break_it import stress
from simulator import build


@pytest.mark.simulated
@pytest.mark.timeout(300)  # it compiles the engine
def test_random_operations_break_no_rule():
    assert build.run(stress.program(), 7, 200_000).startswith("200000 operations")


@pytest.mark.simulated
@pytest.mark.timeout(300)
def test_random_pipelines_on_threads_break_no_rule():
    assert " ticks " in build.run(stress.program(source=stress.PIPELINES), 7, 20_000)


@pytest.mark.simulated
def test_each_part_of_the_engine_works_alone():
    program = stress.program(source=Path(__file__).with_name("parts.cpp"))
    result = subprocess.run([program], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
