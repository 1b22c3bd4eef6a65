"""What the pool gains from the tick watch, in real apps."""

import ast
import json

import pytest

from support.processes import SCHEDULERS, SCRIPTS, holopool, python, script

APPS = SCRIPTS / "pipeline"
FRAMES = 100  # in two_blocks.py
WAITS = ("cudaDeviceSynchronize", "cudaFree", "cudaMalloc")


def verdict(result):
    return result.stdout.splitlines()[-1]


def counts_of(result):
    return json.loads(next(line for line in result.stderr.splitlines() if line.startswith('{"ev')))


def two_blocks(sink, *options, class_name="BlockMemoryPool", **variables):
    command = ("run", "--json", *options, APPS / "two_blocks.py", sink, class_name, 2)
    result = holopool(*command, runtime="simulated", **variables)
    return json.loads(result.stdout)["pools"], counts_of(result)


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("sink", "options"), [("cpp", ()), ("python", ("--unknown-readers", "pipeline"))]
)
def test_two_blocks_need_no_barrier_and_one_event_for_each_stream_and_tick(sink, options):
    app = APPS / "two_blocks.py"
    # The stock pool fails, or races, while its blocks are pending. So it gets enough for all.
    stock = counts_of(python(app, sink, "BlockMemoryPool", FRAMES, runtime="simulated", races=True))
    pools, ours = two_blocks(sink, *options)
    assert [(pool["allocations"], pool["fences"], pool["device_waits"]) for pool in pools] == [
        (FRAMES, 0, 0)
    ] * 2
    assert "0" not in ours["events"]  # the legacy stream
    for call in WAITS:
        assert ours["calls"].get(call, 0) <= stock["calls"].get(call, 0), call
    added = sum(ours["events"].values()) - sum(stock["events"].values())
    assert 0 < added <= 3 * (FRAMES + 2)  # an operator's start and its stop are ticks too
    assert pools[1]["waits"] == 0  # the converter's stream waits, and the host does not


@pytest.mark.simulated
def test_run_names_who_causes_fences_and_its_advice_ends_them():
    pools, counts = two_blocks("python")
    assert [pool["fenced_for"] for pool in pools] == [{}, {"sink": FRAMES}]
    assert pools[1]["fences"] == counts["events"]["0"] > FRAMES / 2
    (advice,) = pools[1]["advice"]
    assert "'sink'" in advice
    flags = advice.split("`holopool run ")[1].split("`")[0].split()
    assert [(pool["fences"], pool["advice"]) for pool in two_blocks("python", *flags)[0]] == [
        (0, [])
    ] * 2


@pytest.mark.simulated
def test_the_flag_makes_an_unbounded_allocator_pool():
    pools, counts = two_blocks("python", class_name="UnboundedAllocator")
    assert [pool["device_waits_for"] for pool in pools] == [{"camera": FRAMES}, {"convert": FRAMES}]
    assert "--unknown-readers pipeline" in pools[0]["advice"][0]
    assert counts["calls"]["cudaFree"] >= 2 * FRAMES
    flags = ("--unknown-readers", "pipeline")
    pools, counts = two_blocks("python", *flags, class_name="UnboundedAllocator")
    assert [(pool["device_waits"], pool["fences"]) for pool in pools] == [(0, 0)] * 2
    assert counts["calls"]["cudaMalloc"] < 20


@pytest.mark.simulated
@pytest.mark.parametrize("command", ["run", "tune"])
def test_the_advice_is_printed(command):
    arguments = (command, APPS / "two_blocks.py", "python", "BlockMemoryPool", 2)
    result = holopool(*arguments, runtime="simulated")
    assert "since 'sink' may read on a private stream" in result.stdout + result.stderr


@pytest.mark.simulated
def test_with_the_watch_off_pools_use_fences():
    pools, _ = two_blocks("cpp", HOLOPOOL_WATCH="0")
    assert [list(pool["holders"]) for pool in pools] == [["(unnamed)"]] * 2
    assert min(pool["fences"] for pool in pools) > FRAMES / 2


def test_a_missing_symbol_is_reported_once_and_the_app_runs():
    result = script("""
        from holopool.resources import BlockMemoryPool
        from holopool._holoscan.gxf import runs
        from support.apps import chain, ping, run, sink

        runs._LIBRARIES = ("libholoscan_core.so", "libc.so", "libgxf_cuda.so")
        def compose(app):
            chain(app, ping(app, BlockMemoryPool(app, 2, 1024, 2), 2), sink(app, print))

        run(compose), run(compose)
    """)
    assert result.stdout.count("tensor") == 4
    assert result.stderr.count("cannot watch the operators") == 1
    assert "is missing" in result.stderr


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_stalled_branch_does_not_delay_another(cuda_runtime, scheduler):
    app = APPS / "stalled_branch.py"
    assert verdict(python(app, scheduler, runtime=cuda_runtime)) == "True"


def test_with_the_watch_off_a_stalled_branch_does(cuda_runtime):
    app = APPS / "stalled_branch.py"
    assert verdict(python(app, "greedy", runtime=cuda_runtime, HOLOPOOL_WATCH="0")) == "False"


@pytest.mark.parametrize("reader", ["python", "codelet"])
def test_a_reader_on_a_private_stream_is_safe_by_default(cuda_runtime, reader):
    app, options = APPS / "private_reader.py", {"runtime": cuda_runtime}
    unguarded = holopool(
        "run", "--unknown-readers", "trust", app, reader, "stock", races=True, **options
    )
    assert verdict(unguarded) == "False", "the race did not happen, so this proves nothing"
    assert verdict(python(app, reader, "ours", **options)) == "True"
    assert verdict(holopool("run", app, reader, "stock", **options)) == "True"


def test_a_codelet_is_fenced_under_pipeline_too(cuda_runtime):
    command = ("--unknown-readers", "pipeline", APPS / "private_reader.py", "codelet", "stock")
    result = holopool("run", *command, runtime=cuda_runtime)
    assert verdict(result) == "True"
    assert "cannot follow a buffer through 'reader'" in result.stderr


@pytest.mark.parametrize(
    ("shape", "holders"),
    [
        ("subgraph", [["part_reader", "part_source"]]),
        ("cycle", [["head", "reader", "source"]]),
        ("dynamic flows", [["even", "odd", "source"]]),
    ],
)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_watch_follows_a_graph_of_any_shape(cuda_runtime, shape, holders, scheduler):
    result = python(APPS / "shapes.py", shape, scheduler, runtime=cuda_runtime)
    assert result.stdout.splitlines() == [f"0 {names}" for names in holders]


@pytest.mark.parametrize("shape", ["second run", "fragments"])
def test_the_watch_follows_each_run_and_each_fragment(cuda_runtime, shape):
    result = python(APPS / "shapes.py", shape, "greedy", runtime=cuda_runtime)
    assert result.stdout.splitlines() == ["0 ['reader', 'source']"] * 2


def test_the_watch_takes_no_gil(cuda_runtime):
    frames, holders = python(APPS / "no_gil.py", runtime=cuda_runtime).stdout.split(maxsplit=1)
    assert int(frames) > 20
    assert holders == "['ping']\n"


@pytest.mark.parametrize("style", ["pooled", "plain", "views"])
@pytest.mark.parametrize(("stages", "most"), [(2, 2), (5, 6)])
def test_an_unpaced_chain_reserves_a_frame_for_each_stage(style, stages, most):
    reserved, _ = python(APPS / "unpaced.py", stages, style, "0B").stdout.split()
    assert float(reserved) <= most


def test_a_large_initial_size_does_not_hide_late_releases():
    _, in_use = python(APPS / "unpaced.py", 2, "pooled", "1GB").stdout.split()
    assert float(in_use) <= 2


@pytest.mark.parametrize(
    ("scheduler", "form", "route"),
    [
        *((scheduler, "tensor", "direct") for scheduler in SCHEDULERS),
        ("greedy", "array", "direct"),
        ("greedy", "dlpack", "direct"),
        ("greedy", "array", "relayed"),
    ],
)
def test_the_error_names_the_receiver_that_keeps_every_frame(scheduler, form, route):
    holders = ast.literal_eval(python(APPS / "hoarder.py", scheduler, form, route).stdout)
    assert next(iter(holders)) == "keeps all"
    if scheduler == "greedy":
        assert holders == {"keeps all": 20 * 1024, "keeps two": 2 * 1024}


@pytest.mark.parametrize("form", ["array", "buffer", "list", "dict with a number"])
def test_a_receiver_is_named_whatever_form_the_message_has(form):
    assert python(APPS / "any_message.py", form).stdout == "{'sink': 1024}\n"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("cameras", "stages", "room"), [(1, 3, 8), (1, 3, 2), (2, 0, 2), (4, 0, 6), (4, 2, 5)]
)
def test_every_frame_arrives(scheduler, cameras, stages, room):
    assert python(APPS / "cameras.py", scheduler, cameras, stages, room).stdout == "100\n"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(("cameras", "stages", "room"), [(1, 3, 1), (3, 0, 2)])
def test_with_too_little_room_the_run_fails_and_says_how_much(scheduler, cameras, stages, room):
    result = python(APPS / "cameras.py", scheduler, cameras, stages, room, code=1)
    assert f"It needs at least {room + 1} MB." in result.stderr


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("decimated_join", {"camera": 8, "decimator": 8, "joined": 8}),
        ("dynamic_flows", {"camera": 20, "stage": 20}),
        ("dropping_queue", {"camera": 20}),
        ("starved_beside_a_live_source", "hoarder"),
        ("writer_thread", {"camera": 30}),
        ("batches_on_two_ports", {"a": 8, "b": 8, "joined": 16}),
        ("sum_of_two_ports", {"a": 8, "b": 8, "joined": 16}),
        ("made_once", {"camera": 20, "needs": [1024, 3072]}),
    ],
)
def test_back_pressure_in_an_awkward_graph(scheduler, case, outcome):
    assert python(APPS / "awkward.py", case, scheduler).stdout == f"{outcome}\n"


def test_random_graphs_deliver_every_frame_in_order(cuda_runtime):
    result = python(APPS / "random_graphs.py", "cuda", 0, 18, runtime=cuda_runtime)
    assert result.stdout.split() == ["delivered"] * 18


def test_random_graphs_with_less_room_deliver_or_explain():
    result = python(APPS / "random_graphs.py", "host", 100, 9, 0.4)
    assert set(result.stdout.split()) == {"delivered", "explained"}
