"""What `tune` and the errors advise. Each piece of advice is followed, and must then work."""

import gc
import re

import pytest

from holopool import ConfigError, OutOfMemoryError, Pool, parse_size
from simulator import OUT_OF_MEMORY
from support.allocators import KB, MB, empty_other_pools, engine, pool
from support.processes import RUNTIMES, SCRIPTS, holopool
from support.sizing import PLAIN, blocks, follow, results, stages

CUDA = {"runtime": "simulated"}
TOO_SMALL = {
    "block size": blocks(KB, 8),
    "block count": blocks(MB, 2),
    "stream ordered": "StreamOrderedAllocator(app, '1MB', '2MB')",
    "rmm": "RMMAllocator(app, '1MB', '1MB', '1MB', '1MB')",
    "manager": "MemoryManager(app, max_memory='2MB')",
    "preallocated": "MemoryManager(app, strategy='preallocated', system_memory_max_size='2MB')",
    "direct": "MemoryManager(app, strategy='direct', system_memory_max_size='2MB')",
}


@pytest.mark.parametrize("made", TOO_SMALL.values(), ids=TOO_SMALL)
def test_a_cap_that_is_too_small_is_lifted_and_the_advice_runs(tmp_path, made):
    app = stages(made, sizes=[MB], keeps=3)
    holopool("run", *app, code=1)
    advice = holopool("tune", "--output", tmp_path / "t.yaml", *app).stdout
    assert "Its cap was too small" in advice
    assert re.search(r" 4 MB +\+ \S+ [KM]B ", advice)
    assert "40 frames" in follow(advice, "t.yaml").stdout


@pytest.mark.parametrize(
    "made",
    [
        blocks(MB, 4),
        "StreamOrderedAllocator(app, '1MB', '4200KB')",
        "RMMAllocator(app, '1MB', '3MB', '1MB', '1200KB')",
        "MemoryManager(app, max_memory='4200KB')",
    ],
)
def test_headroom_stops_at_a_cap_that_was_enough(tmp_path, made):
    app, file = stages(made, sizes=[MB], keeps=3), tmp_path / "t.yaml"
    (advice,) = results("tune", "--output", file, *app)["pools"]
    assert (advice["least"], advice["lifted"]) == (4 * MB, False)
    assert advice["least"] + advice["headroom"] == advice["suggested"] == advice["configured"]
    assert results("run", "--config", file, *app)["pools"][0]["limit"] == advice["configured"]


@pytest.mark.simulated
def test_two_blocks_are_advised_where_two_suffice(tmp_path):
    file = tmp_path / "t.yaml"
    pools = results("tune", "--output", file, PLAIN, "", 30, **CUDA)["pools"]
    assert {pool["parameters"]["num_blocks"] for pool in pools} <= {2, 3}
    before, after = (
        [pool["waits"] for pool in results("run", *options, PLAIN, "", 30, **CUDA)["pools"]]
        for options in ((), ("--config", file))
    )
    assert sum(after) <= sum(before) + 3  # the simulator's streams run at their own pace

    fewest = re.search(r"It could do with `(num_blocks: 1)`", " ".join(pools[0]["notes"]))
    file.write_text(re.sub(r"num_blocks: \d+", fewest[1], file.read_text(), count=1))
    holopool("run", "--config", file, PLAIN, "", 30, **CUDA)


def test_the_figures_of_a_small_pool_agree():
    (advice,) = results("tune", *stages("StreamOrderedAllocator(app)", sizes=[100_000]))["pools"]
    assert advice["peak_in_use"] <= advice["least"] < 101_000
    assert 1.2 <= advice["suggested"] / advice["least"] <= 1.24
    assert parse_size(advice["parameters"]["device_memory_max_size"]) == advice["suggested"]


@pytest.mark.simulated
def test_an_unbounded_allocator_is_given_a_budget_and_pooled():
    app = SCRIPTS / "whole/converter.py"
    advice = holopool("tune", app, **CUDA).stdout
    assert re.search(r"^  NumPy +library", advice, re.M)
    assert "Under one cap" in advice.splitlines()[-1]
    assert follow(advice.splitlines()[-1], "--budget", **CUDA).stdout.count("sink") == 12
    options = re.search(r"To pool it, use `holopool run (.*)`", advice)[1].split()
    calls = [
        results("run", *each, app, **CUDA)["pools"][0]["system_calls"] for each in ((), options)
    ]
    assert calls[0] >= 24 > 2 * calls[1]


@pytest.mark.parametrize("made", [blocks(MB, 4), "None"], ids=["a pool", "NumPy"])
def test_a_leak_is_named_and_gets_no_size(made):
    tuned = results("tune", *stages(made, sizes=[MB], keeps=None))
    (leaky,) = tuned["pools"] + tuned["libraries"]
    assert (leaky["leaks"], leaky["suggested"], leaky["parameters"]) == (["sink"], None, {})
    assert "A leak: 'sink'" in leaky["notes"][0]
    assert (tuned["budget"], "MB" in tuned["yaml"], tuned["exit_code"]) == (None, False, 0)


def test_a_long_history_is_a_need_once_the_run_is_long_enough():
    def tuned(frames):
        return results("tune", *stages(blocks(KB, 2), sizes=[KB], keeps=50, frames=frames))["pools"]

    assert "run until it has them" in tuned(45)[0]["notes"][0]
    (settled,) = tuned(600)
    assert (settled["least"], settled["notes"][1:]) == (51 * KB, [])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_condition_gets_what_it_waits_for(tmp_path, runtime):
    condition = "BufferAvailableCondition(app, pool, '2MB', timeout=0.2)"
    app = stages(blocks(MB, 2), sizes=[MB], keeps=2, condition=condition, frames=12)
    advice = holopool("tune", "--output", tmp_path / "t.yaml", *app, runtime=runtime).stdout
    for words in ("t.yaml", "--budget"):
        assert "12 frames" in follow(advice.split("\nTo apply")[1], words, runtime=runtime).stdout


def test_a_pool_that_paces_a_stock_condition_stays_as_it_is():
    condition = "MemoryAvailableCondition(app, pool, min_blocks=3)"
    advice = holopool("tune", *stages(blocks(MB, 4), sizes=[KB], condition=condition)).stdout
    assert ("stays as it is" in advice, "num_blocks" in advice) == (True, False)
    assert "40 frames" in follow(advice, "--budget").stdout


def test_requests_that_differ_in_size_take_less_under_a_budget():
    source = "(pool := BlockMemoryPool(app, 2, 8 * MB, 8)), pool"
    advice = holopool("tune", *stages(source, sizes=[4 * MB, KB], keeps=5)).stdout
    assert "Its requests differ in size. Under `--budget` they take 4.006 MB" in advice
    assert "40 frames" in follow(advice, "--budget").stdout


def test_tune_keeps_the_apps_exit_code():
    assert "made no allocator" in holopool("tune", "-c", "pass").stderr
    source = "from holopool.resources import *; MemoryManager().empty(9); raise SystemExit(7)"
    assert "system_memory_max_size" in holopool("tune", "-c", source, code=7).stdout


def test_initial_sizes_that_together_exceed_the_device_are_all_listed(sim):
    def start(sizes):
        pools = [engine("BlockMemoryPool", storage_type=1, block_size=MB, num_blocks=sizes[0])]
        pools += [pool("1GB", size) for size in sizes[1:]]
        return [each.empty(1) for each in pools]

    available, total = pool().memory_info()
    sim.configure(capacity=total - available + 100 * MB)
    with pytest.raises(OutOfMemoryError) as caught:
        start([60, "50MB", "40MB"])
    message = str(caught.value)
    del caught
    lines = re.findall(r"^ +\w+ 'pool' \(made at .*\), (\d+) MB: write `\w+: (.*)`", message, re.M)[
        -3:
    ]
    assert [size for size, _ in lines] == ["60", "50", "40"]
    assert re.search(r"\d pools start with [\d.]+ [MG]B in all", message)
    gc.collect()
    assert len(start([value.strip('"') for _, value in lines])) == 3


@pytest.mark.parametrize("size", ["0.8", ".5", "1.5", "1.0001", "64", "1e3", "5e12", 2**63, "1e30"])
def test_each_size_that_is_advised_for_a_bare_number_is_accepted_as_written(size, recwarn):
    with pytest.raises(ConfigError) as caught:
        Pool(backend="host", max_memory=size)
    advised = re.findall(r'"(\S+B)"', str(caught.value))
    assert advised
    for each in advised:
        Pool(backend="host", max_memory=each)
    assert not recwarn


@pytest.mark.parametrize("other_pools", [0, 1])
def test_an_initial_size_that_a_roomy_device_refuses_is_advised_down(sim, other_pools):
    empty_other_pools(sim)
    sim.configure(capacity=2**30)
    others = [pool("8MB", "8MB") for _ in range(other_pools)]
    allocator = engine("RMMAllocator", device_memory_initial_size="256MB")
    sim.fail("cudaMalloc", status=OUT_OF_MEMORY)
    with pytest.raises(OutOfMemoryError) as caught:
        allocator.empty(1)
    key, size = caught.value.fix.split(": ")
    assert parse_size(size.strip('"')) < 256 * MB
    engine("RMMAllocator", **{key: size.strip('"')}).empty(1)
    del others
