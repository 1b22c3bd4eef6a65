"""A full pool pauses, drops or explains, on every scheduler."""

import pytest

from support.processes import RUNTIMES, SCHEDULERS, SCRIPTS, python

pytestmark = pytest.mark.parametrize("scheduler", SCHEDULERS)


def test_with_room_for_two_frames_5000_arrive_in_order(scheduler):
    app = SCRIPTS / "back_pressure/with_room_for_two_frames.py"
    python(app, scheduler)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("means", ["condition", "wait"])
def test_an_unpaced_cpp_source_pauses(scheduler, runtime, means):
    app = SCRIPTS / "back_pressure/unpaced_cpp_source_pauses.py"
    python(app, scheduler, means, runtime=runtime)


@pytest.mark.parametrize("stage_has_condition", [True, False])
def test_a_source_cannot_starve_the_stage_after_it(scheduler, stage_has_condition):
    app = SCRIPTS / "back_pressure/source_cannot_starve_stage_after.py"
    assert python(app, scheduler, stage_has_condition).stdout == "200\n"


def test_frames_are_dropped_and_counted_during_a_stall(scheduler):
    app = SCRIPTS / "back_pressure/frames_are_dropped_and_counted.py"
    python(app, scheduler)


@pytest.mark.parametrize("means", ["none", "condition"])
def test_the_error_names_the_stage_that_keeps_its_inputs(scheduler, means):
    app = SCRIPTS / "back_pressure/error_names_stage_keeps_inputs.py"
    result = python(app, scheduler, means)
    assert result.stdout == "{'hoarder': 3072} num_blocks: 5\n"
    assert "still held by 'hoarder' (3 KB in 3 buffers)" in result.stderr


@pytest.mark.parametrize(
    ("pixels", "words"),
    [
        (100, "the count is short"),
        (200, "(2,400 bytes) of device memory: the block size is only 1,200"),
    ],
)
def test_a_failure_in_a_cpp_operator_is_explained(scheduler, pixels, words):
    app = SCRIPTS / "back_pressure/failure_in_cpp_operator_explained.py"
    result = python(app, scheduler, pixels, runtime="simulated", code=1)
    assert words in result.stderr
    assert ("Held by 'camera'" in result.stderr) == (pixels == 100)


def test_scalars_do_not_eat_the_frame_kept_for_a_stage(scheduler):
    app = SCRIPTS / "back_pressure/scalars_do_not_eat_frame.py"
    python(app, scheduler)


def test_a_condition_that_gives_up_names_who_memory_is_set_aside_for(scheduler):
    app = SCRIPTS / "back_pressure/condition_gives_up_names_who.py"
    assert "set memory aside for 'ping', 'stage';" in python(app, scheduler, code=1).stderr
