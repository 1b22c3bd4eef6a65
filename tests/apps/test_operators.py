"""PooledOperator in real apps."""

import pytest

from simulator import real_cupy
from support.processes import SCHEDULERS, SCRIPTS, python

RELAY = SCRIPTS / "operators/relay.py"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_three_streams_deliver_every_byte(scheduler):
    python(RELAY, scheduler, "declared", 40 if scheduler == "greedy" else 12, runtime="simulated")


def test_a_message_with_other_values_in_it_is_ordered_too():
    python(RELAY, "event_based", "declared", 12, "with a timestamp", runtime="simulated")


def test_it_keeps_to_the_device_that_was_current_when_it_was_made():
    app = SCRIPTS / "operators/keeps_to_device_was_current.py"
    assert python(app, runtime="simulated").stdout == "1\n"


def test_the_same_app_is_caught_when_it_copies_on_a_stray_stream():
    result = python(RELAY, "greedy", "stray", 1, runtime="simulated", code=None)
    assert "unordered access" in result.stderr


@pytest.mark.timeout(600)
def test_real_cupy_allocates_from_the_pool():
    real_cupy.runtime_module()
    app = SCRIPTS / "operators/real_cupy_allocates_from_pool.py"
    counts = {"last a": 30, "last b": 30, "source a": 60, "source b": 60}
    assert python(app, runtime="simulated").stdout == f"{counts}\n"
