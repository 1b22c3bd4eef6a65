"""PooledOperator in real apps."""

import pytest

from support.processes import SCHEDULERS, SCRIPTS, python, script

RELAY = SCRIPTS / "operators/relay.py"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_three_streams_deliver_every_byte(scheduler):
    python(RELAY, scheduler, "declared", 40 if scheduler == "greedy" else 12, runtime="simulated")


def test_a_message_with_other_values_in_it_is_ordered_too():
    python(RELAY, "event_based", "declared", 12, "with a timestamp", runtime="simulated")


def test_a_warm_temporary_makes_only_the_capture_query():
    source = """
        from support.apps import pooled, run
        from support.children import cuda_runtime
        from holoscan.conditions import CountCondition

        def process(tick):
            tick.empty(4096).free(), cuda_runtime().take_counts()
            for _ in range(10):
                tick.empty(4096)
            assert +cuda_runtime().take_counts() == {"cudaStreamIsCapturing": 10}

        make = lambda app: pooled(app, "op", "", process, None, CountCondition(app, 3))
        run(lambda app: app.add_operator(make(app)))
    """
    script(source, runtime="simulated")


def test_it_keeps_to_the_device_that_was_current_when_it_was_made():
    app = SCRIPTS / "operators/keeps_to_device_was_current.py"
    assert python(app, runtime="simulated").stdout == "1\n"


def test_the_same_app_is_caught_when_it_copies_on_a_stray_stream():
    result = python(RELAY, "greedy", "stray", 1, runtime="simulated", code=None, races=True)
    assert "unordered access" in result.stderr


def test_real_cupy_allocates_from_the_pool():
    app = SCRIPTS / "operators/real_cupy_allocates_from_pool.py"
    counts = {"last a": 30, "last b": 30, "source a": 60, "source b": 60}
    assert python(app, runtime="simulated").stdout == f"{counts}\n"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_each_tick_has_a_context_of_its_own_and_numpy_on_the_pool(scheduler):
    python(SCRIPTS / "operators/context_of_each_tick.py", scheduler)
