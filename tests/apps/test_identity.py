"""Pools are told apart everywhere, and a config finds its pool again."""

import json
import re
import shutil

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from holopool._config.identity import Identity, display_names_of
from holopool.prometheus import PoolCollector
from holopool.resources import BlockMemoryPool
from support.allocators import KB, MB
from support.processes import TESTS, holopool
from support.sizing import PLAIN, blocks, results, stages

from holoscan.core import Application

TWO_OF_ONE_NAME = stages(blocks(64 * KB, 4), blocks(MB, 4))
CUDA = {"runtime": "simulated"}


def test_two_pools_of_one_name_are_each_their_own(tmp_path):
    tuned, trace = tmp_path / "tuned.yaml", tmp_path / "run.trace"
    labels = ["pool (camera)", "pool (filter)"]
    pools = results("tune", "--output", tuned, *TWO_OF_ONE_NAME)["pools"]
    assert [(it["id"], it["parameters"]["block_size"]) for it in pools] == [
        *zip(labels, ["64KB", "1MB"], strict=True)
    ]
    run = results("run", "--trace", trace, *TWO_OF_ONE_NAME)
    assert {use["source"] for use in run["operators"]} == set(labels)
    replayed = results("replay", trace, "--config", tuned)["pools"]
    assert [(it["id"], it["limit"]) for it in replayed] == [
        (labels[0], 128 * KB),
        (labels[1], 2 * MB),
    ]
    reported = results("report", trace)["pools"]
    assert [(it["id"], it["peak_in_use"]) for it in reported] == [
        (it["id"], it["peak_in_use"]) for it in run["pools"]
    ]


def test_the_collector_keeps_two_pools_of_one_name_and_replaces_a_new_copy():
    def pools():
        apps.append(Application(["test"]))
        return [BlockMemoryPool(apps[-1], 2, size, 1, name="pool") for size in (64 * KB, MB)]

    apps, registry = [], CollectorRegistry()
    registry.register(collector := PoolCollector(*pools()))
    for each in pools():
        collector.add(each)
    limits = re.findall(r"^holopool_limit_bytes.* (.*)", generate_latest(registry).decode(), re.M)
    assert sorted(map(float, limits)) == [64 * KB, MB]


@pytest.mark.simulated
def test_unnamed_pools_go_by_their_lines_and_operators():
    lines = [
        n for n, it in enumerate(PLAIN.read_text().splitlines(), 1) if "BlockMemoryPool(" in it
    ]
    headings = re.findall(
        r"made at plain.py:(\d+), used by (\w+)", holopool("run", PLAIN, "", 2, **CUDA).stderr
    )
    assert headings == [*zip(map(str, lines), ["camera", "convert", "back"], strict=True)]


def test_an_error_says_which_pool_it_was():
    error = holopool("run", *stages(blocks(64 * KB, 4), blocks(KB, 4)), code=1).stderr
    assert re.search(r"It is the pool made at \S+:\d+, used by filter\.", error)


@pytest.mark.parametrize(
    ("pools", "labels"),
    [
        ([("a", "x:1", ()), ("b", "x:1", ())], ["a", "b"]),
        ([("a", "x:1", ()), ("a", "x:2", ())], ["a (x:1)", "a (x:2)"]),
        ([("a", "x:1", ("op",)), ("a", "x:2", ("op",))], ["a (x:1)", "a (x:2)"]),
        ([("a", "x:1", ()), ("a", "x:1", ())], ["a (x:1 #1)", "a (x:1 #2)"]),
        ([("", "x:1", ())], ["(x:1)"]),
    ],
)
def test_labels_differ(pools, labels):
    identities = [Identity("RMMAllocator", name, at, operators=by) for name, at, by in pools]
    assert display_names_of(identities) == labels


@pytest.fixture
def tuned(tmp_path):
    shutil.copy(PLAIN, tmp_path)
    holopool("tune", "--output", tmp_path / "tuned.yaml", tmp_path / "plain.py", "", 9, **CUDA)
    return tmp_path / "tuned.yaml"


@pytest.mark.simulated
def test_a_config_finds_its_pools_after_unrelated_edits_and_says_when_one_is_gone(tuned):
    app, entries = tuned.with_name("renamed.py"), yaml.safe_load(tuned.read_text()).values()
    extra = "    spare = BlockMemoryPool(app, 1, 512, 7)\n    streams ="
    app.write_text(
        "\n" * 9 + PLAIN.read_text().replace("    streams =", extra).replace("frames", "raw")
    )
    pools = results("run", "--config", tuned, app, "", 9, **CUDA)["pools"]
    assert [pool["limit"] for pool in pools] == [
        512 * 7,
        *(int(entry["block_size"][:-2]) * KB * entry["num_blocks"] for entry in entries),
    ]

    app.write_text(PLAIN.read_text().replace('name="back"', 'name="other"'))
    refused = holopool("run", "--config", tuned, app, "", 9, code=2, **CUDA)
    assert refused.stdout == ""
    assert re.search(
        r"tuned.yaml:\d+: 'block_memory_pool \(back\)' matches no pool", refused.stderr
    )
    assert re.findall(r"^  BlockMemoryPool .* used by (\w+)", refused.stderr, re.M) == [
        *("camera", "convert", "other")
    ]
    kept = {
        key: entry for key, entry in yaml.safe_load(tuned.read_text()).items() if "back" not in key
    }
    tuned.write_text(yaml.safe_dump(kept))  # as the error advises
    holopool("run", "--config", tuned, app, "", 9, **CUDA)


def test_a_file_of_the_first_release_applies():
    """It merged the two pools, and gave the third a name with its class."""
    file = TESTS / "data/release1.tuned.yaml"
    app = stages(
        blocks(KB, 1), blocks(KB, 1), "RMMAllocator(app, name='pool')", sizes=(KB, MB, 40 * MB)
    )
    entries = yaml.safe_load(file.read_text())
    first, second, third = results("run", "--config", file, *app)["pools"]
    assert first["limit"] == second["limit"] == entries["pool"]["num_blocks"] * MB
    assert third["peak_reserved"] > 40 * MB
    assert len(results("check", file)["sections"]) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("poll: {num_blocks: 3}", "x.yaml:1: 'poll' matches no pool of the app\nIts pools are:"),
        ("pool: {device_memory_max_size: 1MB}", "'pool' matches no pool"),
        ("pool: {num_block: 3}", "did you mean 'num_blocks'"),
        ("pool: {num_blocks: 0}", "x.yaml:1: in section 'pool', num_blocks is 0"),
        ("a: {applies_to: {class: Block}, num_blocks: 3}", "write one of: Unbounded"),
        ("a: {applies_to: [], num_blocks: 3}", "write a mapping"),
        ("source: {rows: 3}", "has no sizes in it"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, words):
    (tmp_path / "x.yaml").write_text(text)
    assert (
        words in holopool("run", "--config", tmp_path / "x.yaml", *TWO_OF_ONE_NAME, code=2).stderr
    )


def test_sizes_win_over_the_code_and_errors_point_to_them(tmp_path):
    file = tmp_path / "x.yaml"
    file.write_text("\npool:\n  device_memory_max_size: 32KB\n  dev_id: 5\n")
    app = stages("StreamOrderedAllocator(app, '8MB', '16MB', name='pool')")
    error = holopool("run", "--config", file, *app, code=1).stderr
    advice = re.search(r"write `(.*)` in section 'pool' \(.*x.yaml:3\)", error)
    file.write_text(f"pool:\n  {advice[1]}")
    assert "40 frames" in holopool("run", "--config", file, *app).stdout


def test_pools_that_share_a_section_get_their_own_sizes_and_it_can_be_pasted(tmp_path):
    config, tuned = tmp_path / "app.yaml", tmp_path / "tuned.yaml"
    config.write_text("frames: {storage_type: 2, block_size: 4194304, num_blocks: 8}")
    pool = "BlockMemoryPool(app, **app.kwargs('frames'))"
    holopool("tune", "--output", tuned, *stages(pool, pool, config=config))
    applied = results("run", "--config", tuned, *stages(pool, pool, config=config))["pools"]
    pasted = results("run", *stages(pool, pool, config=tuned))["pools"]
    assert [it["limit"] for it in applied + pasted] == [128 * KB, 2 * MB, 2 * MB, 2 * MB]
    assert "used by camera" in json.dumps(results("check", tuned))


APPS_IN_TURN = """
import multiprocessing, sys
from support.apps import ping, run, sink
from holoscan.resources import BlockMemoryPool

def app(name, size):
    def compose(app):
        app.add_flow(ping(app, BlockMemoryPool(app, 2, 256, 1), 3, name=name, size=size), sink(app))
    run(compose)

child = multiprocessing.get_context("fork").Process(target=app, args=("child", 3072))
child.start(), child.join()
app("first", 1024), app("second", 2048)
sys.exit(child.exitcode)
"""


def test_later_apps_and_other_processes_find_their_entries(tmp_path):
    tuned = tmp_path / "tuned.yaml"
    holopool("tune", "--headroom", "0", "--output", tuned, "-c", APPS_IN_TURN)
    pools = results("run", "--config", tuned, "-c", APPS_IN_TURN)["pools"]
    assert [(*it["operators"], it["limit"]) for it in pools] == [
        *(("first", 1024), ("second", 2048), ("child", 3072))
    ]


def test_a_section_is_not_shrunk_for_a_pool_that_is_left_alone(tmp_path):
    config, tuned = tmp_path / "app.yaml", tmp_path / "tuned.yaml"
    config.write_text("frames: {storage_type: 2, block_size: 1048576, num_blocks: 4}")
    pool = "BlockMemoryPool(app, **app.kwargs('frames'))"
    condition = "MemoryAvailableCondition(app, pool, min_blocks=1)"
    app = stages(pool, pool, config=config, sizes=[MB, KB], condition=condition)
    holopool("tune", "--output", tuned, *app)
    assert [it["limit"] for it in results("run", "--config", tuned, *app)["pools"]] == [
        4 * MB,
        2 * KB,
    ]


UNNAMED_OPERATORS = """
import sys
import holoscan
from holoscan.conditions import CountCondition
from holoscan.core import Operator
from holoscan.resources import BlockMemoryPool

class Stage(Operator):
    def compute(self, *_):
        [self.pool.empty(self.size) for _ in range(3)]

def compose(app):
    spares = [dict(pool=BlockMemoryPool(app, 2, 256, 1)) for _ in sys.argv[1:]]
    for size in (1024, 4096):
        pool = BlockMemoryPool(app, 2, 8192, 1)
        pool.empty(1)
        app.add_operator(stage := Stage(app, CountCondition(app, 3)))
        stage.pool, stage.size = pool, size
    late = BlockMemoryPool(app, 2, 8192, 2)
    ping = holoscan.operators.PingTensorTxOp(app, CountCondition(app, 3), allocator=late, name="tx")
    app.add_flow(ping, holoscan.operators.PingTensorRxOp(app))

type("App", (holoscan.core.Application,), {"compose": compose})(["app"]).run()
"""


def test_pools_that_compose_uses_of_unnamed_and_lazily_loaded_operators(tmp_path):
    app, tuned = tmp_path / "app.py", tmp_path / "tuned.yaml"
    app.write_text(UNNAMED_OPERATORS)
    holopool("tune", "--output", tuned, app)
    entries = yaml.safe_load(tuned.read_text()).values()
    assert [it["applies_to"]["operators"] for it in entries] == [["Stage"], ["Stage"], ["tx"]]
    app.write_text("\n" + UNNAMED_OPERATORS)
    pools = results("run", "--config", tuned, app, "a spare")["pools"]
    assert [(it["limit"], it["failures"]) for it in pools[:3]] == [
        (256, 0),
        (4096, 0),
        (4 * 4096, 0),
    ]


def test_an_entry_with_only_a_class_is_for_all_its_pools(tmp_path):
    (tmp_path / "x.yaml").write_text(
        "all: {applies_to: {class: BlockMemoryPool}, num_blocks: 3}\n"
        "one: {applies_to: {class: BlockMemoryPool, operators: filter}, num_blocks: 2}"
    )
    pools = results("run", "--config", tmp_path / "x.yaml", *TWO_OF_ONE_NAME)["pools"]
    assert [it["limit"] for it in pools] == [192 * KB, 2 * MB]
