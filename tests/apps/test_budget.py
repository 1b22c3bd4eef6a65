"""`run --budget`: one cap over all that is served."""

import re
import textwrap

import pytest

from holopool._core import TraceEvent
from holopool._trace.reader import Trace
from support.allocators import GB, KB, MB
from support.processes import SCHEDULERS, SCRIPTS, holopool, python, script
from support.sizing import PLAIN, blocks, follow, results, stages

CUDA = {"runtime": "simulated"}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_fast_source_pauses_and_the_apps_own_sizes_go(scheduler):
    """Two pools and NumPy. Unpaced, the queues would take 48 MB."""
    pools = blocks(KB, 1), "StreamOrderedAllocator(app, '1GB', '1GB')", "None"
    options = {"sizes": [MB, 2 * MB, 3 * MB], "capacity": 8, "pause": 0.003, "scheduler": scheduler}
    app = stages(*pools, **options)
    run = results("run", "--budget", "12MB", *app)
    assert 5 * MB <= run["budget"]["peak_in_use"] <= run["budget"]["peak_reserved"] <= 12 * MB
    assert [(it["allocations"], it["failures"]) for it in run["pools"]] == [(40, 0)] * 3
    assert run["budget"]["pauses"]["camera"] > 0 or scheduler == "greedy"


def test_one_frame_is_in_flight_until_the_sizes_are_known():
    options = {"sizes": [KB, 4 * MB], "capacity": 8, "pause": 0.02, "scheduler": "event_based"}
    run = results("run", "--budget", "5MB", *stages("None", "None", frames=5, **options))
    assert [(it["waits"], it["failures"]) for it in run["pools"]] == [(0, 0)]


def test_memory_that_one_stage_has_finished_with_serves_the_next():
    app = stages(*[blocks(MB, 2)] * 5, sizes=[MB] * 5)
    run = results("run", "--budget", "2100KB", *app)
    assert [pool["allocations"] for pool in run["pools"]] == [40] * 5
    assert sum(pool["system_calls"] for pool in run["pools"]) <= 4


@pytest.mark.simulated
@pytest.mark.parametrize(("seed", "share"), [(1, 1), (2, 1), (3, 1), (7, 1), (5, 0.3)])
def test_a_random_graph_delivers_in_the_guaranteed_size(seed, share):
    result = python(SCRIPTS / "sizes/random_graph.py", "cuda", seed, 1, share, seed=seed, **CUDA)
    assert result.stdout.split() in (["delivered"], ["explained"] * (share < 1))


@pytest.mark.parametrize(
    "condition",
    [
        "MemoryAvailableCondition(app, pool, min_blocks=1)",
        "BufferAvailableCondition(app, pool, KB)",
    ],
)
def test_a_pool_that_a_condition_names_keeps_its_limit(condition):
    options = {"capacity": 8, "pause": 0.003, "scheduler": "event_based", "condition": condition}
    app = stages(blocks(4 * KB, 2), blocks(1, 1), sizes=[KB, KB], **options)
    named, other = results("run", "--budget", "1MB", *app)["pools"]
    assert (named["limit"], other["limit"]) == (8 * KB, MB)
    assert (named["allocations"], named["failures"]) == (40, 0)


@pytest.mark.simulated
@pytest.mark.parametrize("app", ["cupy_chain", "radar", "replayer", "plain"])
def test_too_small_a_budget_fails_with_a_bound_and_advice_that_works(tmp_path, app):
    """CuPy, NumPy, a C++ operator's own allocator and a pool: none may go round the budget."""
    command = (PLAIN, "", 2) if app == "plain" else (SCRIPTS / f"whole/{app}.py", tmp_path)
    if app == "replayer":
        python(SCRIPTS / "whole/record.py", tmp_path, **CUDA)
    budget = {"cupy_chain": "6MB", "plain": "100KB"}.get(app, "500KB")
    failed = holopool("run", "--budget", budget, *command, code=1, **CUDA)
    assert re.search(r"over the budget.\n.* It needs at least [\d.]+ [KM]B", failed.stderr)
    advice = follow(failed.stderr, "tune", **CUDA).stdout
    done = follow(advice.splitlines()[-1], "--budget", **CUDA)
    assert done.stdout == holopool("run", *command, **CUDA).stdout != ""
    assert "Outside the budget: PyTorch; TensorRT" in done.stderr


SHARE = """
import simulator
simulator.load().configure(capacity=10 * 2**30, prefetch={discrete})
from holopool.resources import MemoryManager
from holopool.resources import BlockMemoryPool
from holoscan.core import Application, py_object_to_arg
moved = BlockMemoryPool(app := Application(["app"]), 2, 1, 1)
moved.add_arg(py_object_to_arg(1, "storage_type"))
assert moved.stats().limit == 8 * 2**30 and moved._heap.has_shared_room_for([1])
memory = MemoryManager(system_memory_max_size="1MB")
print(memory.stats("device").limit, memory.stats("system").limit)
"""


@pytest.mark.simulated
@pytest.mark.parametrize(("discrete", "on_host"), [(True, MB), (False, 8 * GB)])
def test_a_share_is_of_the_device_and_of_the_host_too_where_they_are_one(discrete, on_host):
    run = holopool("run", "--budget", "80%", "-c", SHARE.format(discrete=discrete), **CUDA)
    assert run.stdout.split() == [str(8 * GB), str(on_host)]
    assert ("host memory" in run.stderr) == discrete


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("80%", "no CUDA device was found"),
        ("120%", "up to 100%"),
        ("512", 'write "512MB" or "512B"'),
        ("0MB", "nothing would fit"),
        ("lots", "no number"),
    ],
)
def test_a_wrong_budget_is_refused(budget, words):
    assert words in holopool("run", "--budget", budget, "-c", "pass", code=2).stderr


def test_install_takes_a_budget():
    source = """
        import holopool
        holopool.install(budget="1MB")
        from holopool.resources import MemoryManager
        held = MemoryManager(max_memory="1KB").empty("600KB")
        MemoryManager(wait_timeout=0).empty("600KB")
    """
    assert "It needs at least 1.172 MB" in script(source, code=1).stderr


def test_a_run_under_a_budget_replays_under_it(tmp_path):
    app, trace = stages(blocks(1, 1), blocks(1, 1)), tmp_path / "run.trace"
    holopool("run", "--budget", "2MB", "--trace", trace, *app)
    assert [it["limit"] for it in results("replay", trace)["pools"]] == [2 * MB] * 2
    holopool("run", "--budget", "1MB", "--trace", trace, *app, code=1)
    assert "over the budget" in holopool("replay", trace, code=1).stdout


def test_a_stock_condition_does_not_hide_a_budget_that_is_too_small():
    condition = "MemoryAvailableCondition(app, pool, min_bytes=8 * MB)"
    app = stages("StreamOrderedAllocator(app, '0B', '16MB')", sizes=[MB], condition=condition)
    assert "over the budget" in holopool("run", "--budget", "0.5MB", *app, code=1).stderr
    assert "40 frames" in follow(holopool("tune", *app).stdout, "--budget").stdout


KEEPS_ITS_OWN_CAP = """
import pytest
from holopool.resources import *
from holoscan.core import Application

app = Application(["app"])
other, named = MemoryManager(app), MemoryManager(app, max_memory="4MB", name="named")
BufferAvailableCondition(app, named, 1)
[other.empty("3MB", memory="pinned") for _ in range(3)], other.reset_peaks()
held = named.empty("3MB", memory="system")
with pytest.raises(MemoryError, match="over the cap"):
    named.empty("3MB", memory="pinned")
"""


@pytest.mark.simulated
def test_memory_from_another_pool_does_not_pass_a_named_pools_own_cap():
    holopool("run", "--budget", "12500KB", "-c", KEEPS_ITS_OWN_CAP, **CUDA)


def test_a_trace_shows_memory_leave_one_pool_before_it_reaches_another(tmp_path):
    source = "from holopool.resources import *; a, b = MemoryManager(), MemoryManager()\n"
    source += "a.empty('8MB'); b.empty('8MB')"
    holopool("run", "--budget", "9MB", "--trace", tmp_path / "t", "-c", source)
    (records,) = Trace(tmp_path / "t").chunks()
    reserved = records[records["event"] == TraceEvent.reserved][["heap", "size"]].tolist()
    assert reserved[:3] == [(1, 8 * MB), (1, 0), (2, 8 * MB)]


@pytest.mark.parametrize("shape", ["apart", "joined"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_more_sources_need_no_more_forecasts(scheduler, shape):
    """Each forecast walks the whole graph."""
    app = SCRIPTS / "sizes/many_sources.py", scheduler, shape, 60
    frames, forecasts = map(int, holopool("run", "--budget", "1GB", *app).stdout.split())
    assert frames == 900
    assert forecasts < 30


@pytest.mark.parametrize("shape", ["apart", "decoded"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_large_frames_after_many_small_ones_start_one_at_a_time(scheduler, shape):
    app = SCRIPTS / "sizes/many_sources.py", scheduler, shape, 26, 20
    assert holopool("run", "--budget", "24MB", *app).stdout.startswith("390 ")


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("alone", "6 failures, 1 waits"),
        ("beside a writer", "0 failures, 2 waits"),
        ("beside an idle thread", "6 failures, 6 waits"),
        ("beside another tick", "0 failures, 2 waits"),
    ],
)
def test_requests_go_on_waiting_only_if_something_could_free_memory(case, outcome):
    run = results("run", "--budget", "32MB", SCRIPTS / "sizes/full_budget.py", case)
    [numpy] = run["pools"]
    assert "{failures} failures, {waits} waits".format(**numpy) == outcome


@pytest.mark.parametrize("scheduler", SCHEDULERS[1:])
@pytest.mark.parametrize("case", ["slow source", "slow stage", "slow stage, added later"])
def test_a_long_first_tick_does_not_hold_up_another_branch(case, scheduler):
    run = holopool("run", "--budget", "1GB", SCRIPTS / "sizes/other_branch.py", case, scheduler)
    assert run.stdout == "True\n"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_stage_that_is_switched_off_pauses_its_source_only_once(scheduler):
    app = SCRIPTS / "sizes/other_branch.py", "switched off", scheduler
    assert results("run", "--budget", "1GB", *app)["budget"]["pauses"]["camera"] <= 1


def test_frames_in_unreachable_cycles_do_not_fill_the_budget():
    source = """
        import gc
        import numpy as np
        from support.apps import chain, plain, run, sink
        from holoscan.conditions import CountCondition

        def compose(app):
            send = lambda _, out, __: out.emit({"": np.ones(2**22, "uint8")}, "out")
            camera = plain(app, "camera", "out", send, CountCondition(app, 12))
            chain(app, camera, sink(app, lambda message: message.update(itself=message)))

        gc.set_threshold(10**6)
        run(compose)
    """
    assert results("run", "--budget", "20MB", "-c", textwrap.dedent(source))["exit_code"] == 0
