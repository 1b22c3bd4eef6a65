"""One process that builds and runs an app again and again."""

import json
import textwrap

import pytest

from support.processes import SCRIPTS, holopool

APP = SCRIPTS / "runs/many_runs.py"


@pytest.mark.parametrize(
    "options", [(), ("--budget", "64MB"), ("--trace", "{}/run.trace")], ids=str
)
def test_the_runs_share_a_row(options, tmp_path):
    run = holopool("run", "--json", *(each.format(tmp_path) for each in options), APP, 12)
    results = json.loads(run.stdout)
    [pool] = results["pools"]
    assert (pool["id"], pool["allocations"], pool["peak_in_use"]) == ("frames", 60, 4096)
    rows = {each["operator"]: each["allocations_per_frame"] for each in results["operators"]}
    assert rows == {"ping": 1, "sink": 0}
    # Its own pool, and the last run's as it was set aside.
    assert "2" in run.stderr.splitlines()


def test_a_past_runs_pool_still_counts_if_it_is_used_again():
    [pool] = json.loads(holopool("run", "--json", APP, 4, "again").stdout)["pools"]
    assert (pool["allocations"], pool["peak_in_use"]) == (21, 8192)


def test_what_earlier_runs_still_hold_adds_to_the_peak():
    results = json.loads(holopool("run", "--json", APP, 4, "keeps").stdout)
    [pool] = results["pools"]
    assert pool["peak_in_use"] >= pool["in_use"] == 4 * 2**20
    assert max(each["peak_in_use"] for each in results["operators"]) == 4 * 2**20


def test_a_finished_app_is_freed_under_a_budget_with_no_collection():
    source = """
        import gc, weakref
        from holoscan.conditions import CountCondition
        from support.stock import run, stage
        import numpy as np

        def compose(app):
            camera = stage(app, "camera", lambda: np.ones(4096), CountCondition(app, 3), inputs=())
            app.add_flow(camera, stage(app, "sink", lambda frame: None, sends=False))

        gc.disable()
        print([each() for each in [weakref.ref(run(compose)) for _ in range(2)]])
    """
    assert (
        holopool("run", "--budget", "64MB", "-c", textwrap.dedent(source)).stdout
        == "[None, None]\n"
    )
