"""A few generated apps, and the generator itself."""

import ast
import subprocess
from argparse import Namespace
from collections import Counter
from dataclasses import replace

import pytest

from support.processes import python
from twins import gates, runs
from twins.__main__ import try_plan
from twins.diagnose import diagnose
from twins.generate import draw
from twins.plan import KB, MB, chain
from twins.shrink import shrink
from twins.source import source_of
from twins.starts import differences
from twins.symptoms import InvalidTwinError, compare, examine
from twins.traits import APP_RULES, PLANTED_RULES, STAGE_RULES, is_valid

PLANS = [draw(seed) for seed in range(300)]


@pytest.mark.parametrize("seed", [9, 14, 26, 40])
def test_a_twin_is_no_worse_than_stock(cuda_runtime, seed):
    assert diagnose(draw(seed), ["time"], cuda_runtime=cuda_runtime, seed=seed) == []


@pytest.mark.parametrize(
    "plan",
    [
        chain("OnDevice CapturesInCompose", traits=["TakesArguments"]),
        chain("OnDevice AsksForMoreThanThePoolHas"),
        chain("OnDevice LeaksCudaMemory CallsCudaMalloc"),
        chain("", "Converter OnBlocks", "OnDevice NonBlockingStream ReadsLate", frames=40),
        chain("", "Converter OnRmm", "OnDevice ReadsLateByHandle", frames=40),
        chain("", "Converter OnBlocks", "OnDevice ReadsLateOnAWorker", frames=40),
    ],
    ids=lambda plan: plan.stages[-1].traits[-1],
)
def test_a_twin_gives_every_frame_and_no_wrong_one(cuda_runtime, plan):
    assert is_valid(plan)
    symptoms = examine(plan, ["run"], cuda_runtime)
    assert [each for each in symptoms if each.kind != "time"] == []


def test_a_tuned_budget_needs_no_free_for_frames_of_two_sizes(cuda_runtime):
    """A free would wait for the busy stream, which stock never does."""
    plan = chain(("OnDevice", 8 * MB), ("OnDevice", 3 * MB), traits=["HasABusyStream"])
    assert [each for each in examine(plan, ["budget"], cuda_runtime) if each.kind != "time"] == []


def test_a_twin_gives_the_same_table_and_findings_however_it_starts():
    plan = chain("SendsGuardedContainers", "SendsADeadProxy", "KeepsSmallArrays", frames=24)
    assert is_valid(plan)
    assert differences(plan) == []


def test_a_slow_leak_is_found_below_an_earlier_peak():
    plan = chain("KeepsSmallArrays ScratchInTwoSizes", frames=40)
    assert [each for each in examine(plan, ["sanitize"]) if each.kind != "time"] == []


@pytest.mark.parametrize("seed", range(len(gates.FAULTS)), ids=lambda it: gates.FAULTS[it].trait)
def test_a_planted_fault_is_caught_and_blamed(cuda_runtime, seed):
    assert gates.problems_of_a_planted_fault(seed, cuda_runtime)[1] == []


@pytest.mark.parametrize("seed", [9, 14])
def test_a_correct_twin_passes_every_gate(cuda_runtime, seed):
    assert gates.problems_of_a_correct_app(seed, cuda_runtime)[1] == []


def test_every_planted_trait_is_drawn():
    plans = [*map(gates.correct_plan, range(100))]
    plans += [plan for seed in range(len(gates.FAULTS)) for plan in gates.planted(seed)[:2]]
    assert all(map(is_valid, plans))
    assert [name for name in PLANTED_RULES if not any(it.has(name) for it in plans)] == []


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("mode", "plan"),
    [
        (
            "run",
            chain(
                ("OnDevice", MB), "Converter OnStreamOrdered", "OnDevice KeepsAHistory", frames=24
            ),
        ),
        ("budget", chain(("OnDevice Grows", 8 * MB), ("OnDevice", 8 * MB), ("OnDevice", 300 * KB))),
        ("budget", chain(("OnDevice ScratchInTwoSizes", 8 * MB), frames=4)),
        ("budget", chain("OnDevice CapturesEachFrame", "OnDevice", frames=16)),
        ("budget", chain(("OnDevice KeepsAGrowingArray ScratchInTwoSizes", 8 * MB), frames=4)),
        (
            "run",
            chain(
                "OnDevice",
                "Converter OnStreamOrdered",
                "OnDevice CapturesAtStart",
                traits=["RunsTwice"],
            ),
        ),
        ("run", chain(("OnDevice", MB), "Converter OnRmm", "", frames=24)),
    ],
    ids=[
        "fenced frames",
        "growing arrays",
        "two sizes",
        "ended graphs",
        "both",
        "second run",
        "past the initial size",
    ],
)
def test_a_twin_takes_no_more_memory_and_makes_no_more_calls(mode, plan):
    assert is_valid(plan)
    assert [each for each in examine(plan, [mode]) if each.kind != "time"] == []


def test_plans_are_seeded_and_valid_and_have_every_trait():
    assert [draw(seed) for seed in range(20)] == PLANS[:20]
    assert all(map(is_valid, PLANS))
    assert [name for name in STAGE_RULES | APP_RULES if not any(p.has(name) for p in PLANS)] == []
    stages = [(plan, stage) for plan in PLANS for stage in plan.stages]
    assert any(len(stage.senders) > 1 for _, stage in stages)
    assert any(len(plan.receivers_of(stage)) > 1 for plan, stage in stages)


def test_an_app_stands_alone_and_knows_nothing_of_holopool(tmp_path):
    for seed, plan in enumerate(PLANS[:60]):
        (tmp_path / f"app_{seed}.py").write_text(source := source_of(plan))
        assert not {"holopool", "twins", "simulator"} & set(source.replace(".", " ").split())
        ast.parse(source)
    python("-m", "ruff", "check", "--isolated", "--select=F", tmp_path)  # no name is undefined


def test_shrinking_keeps_only_what_the_fault_needs():
    def fails(plan):
        return any(
            stage.has("DeepQueue") and any(it.size >= MB for it in plan.senders_of(stage))
            for stage in plan.stages
        )

    plan = max(filter(fails, PLANS), key=lambda plan: len(plan.stages))
    small = shrink(plan, fails)
    assert [stage.traits for stage in small.stages] == [(), ("DeepQueue",)]
    assert (small.stages[0].size, small.traits, small.frames) == (MB, (), 2)


def test_a_new_fault_is_shrunk_to_an_app_that_can_be_run_by_hand(tmp_path, monkeypatch):
    """The sanitizer's true finding against PingTensorTxOp stands in for a false one."""

    def take_all_for_false(plan, ours):
        return [("false finding", each["kind"]) for each in ours.results["findings"]]

    monkeypatch.setattr("twins.symptoms._findings", take_all_for_false)
    options = Namespace(output=tmp_path, gpu=False, no_shrink=False, every_start=False)
    report = try_plan(chain(("Ping", 1056), ("Slow", 48), frames=2), 0, options)
    assert "sanitize: false finding: uninitialized" in report
    assert "Slow" not in (tmp_path / "twin_0.py").read_text()
    commands = [line for line in report.splitlines() if str(tmp_path) in line]
    assert [subprocess.getstatusoutput(each)[0] for each in commands] == [0, 1]


def test_an_app_that_is_wrong_on_stock_is_the_generators_fault():
    with pytest.raises(InvalidTwinError, match="exit code 1"):
        examine(chain(("RandomSizes", 0), ""))  # it has no size to draw


STOCK = runs.Outcome(
    0,
    "output: a\n",
    {"operators": [{}]},
    {"device": 100 * MB, "resident": 200 * MB, "calls": Counter(cudaFree=50), "cpu_seconds": 1},
)
FINDING = {"kind": "overrun", "operator": "stage_0_0", "severity": "error"}


@pytest.mark.parametrize(
    ("mode", "change", "kind"),
    [
        ("run", {}, None),
        ("run", {"code": None}, "exit code"),
        ("run", {"code": -11}, "exit code"),
        ("run", {"printed": "output: b\n"}, "output"),
        ("run", {"printed": ""}, "output"),
        ("budget", {"output_under_tune": ["b"]}, "output"),
        ("sanitize", {"printed": "output: a\n[simulator] unordered access"}, "race"),
        ("run", {"printed": "output: a\ncomplaint: a stall"}, "complaint"),
        ("run", {"results": {}}, "unwatched"),
        ("sanitize", {"code": 1, "results": {"findings": [FINDING]}}, "false finding"),
        ("sanitize", {"results": {"findings": [FINDING]}}, "exit code"),
        ("run", {"figures": STOCK.figures | {"device": 120 * MB}}, "device memory"),
        ("budget", {"budget": 100 * MB - 1}, "device memory"),
        ("run", {"figures": STOCK.figures | {"resident": 260 * MB}}, "resident memory"),
        ("run", {"figures": STOCK.figures | {"calls": {"cudaMalloc": 70}}}, "blocking calls"),
        ("run", {"figures": STOCK.figures | {"cpu_seconds": 8}}, "time"),
    ],
)
def test_each_way_of_being_worse_is_a_symptom(mode, change, kind):
    symptoms = compare(chain("", ""), mode, replace(STOCK, **change), STOCK, ["a"])
    assert [each.kind for each in symptoms] == [kind] * bool(kind)
