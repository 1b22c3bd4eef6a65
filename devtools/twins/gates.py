"""Tries the sanitizer, `--fail-on` and `compare` on generated apps: correct ones, and with a fault.

A planted fault must be caught, and laid at the operator that has it. A correct app must get no
error, and two runs of it must compare as the same.
"""

import json
import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from holopool._compare.changes import compare
from holopool._compare.results_file import read_results
from twins import runs
from twins.generate import draw
from twins.plan import KB, Stage
from twins.traits import HOARDS, LATE_READS, is_valid, without

_BUGS = (*HOARDS, "Overruns", "Ping", "Grows")  # frames that never stop growing are a leak too
_HABITS = ("RefillsAShortRing", "RefillsAFinishedFrame")
_TOLERANCE = 0.1


@dataclass(frozen=True)
class Fault:
    trait: str
    caught_by: str  # "sanitize", "fail-on" or "compare"
    kind: str = ""  # of the finding, or the check
    frames: int = 0  # the fewest that show it
    instead_of: str = ""  # a trait that the app has before the regression
    without: tuple[str, ...] = ()  # traits of the app that the tool says it cannot check through


_ON_A_GPU = ("OnDevice", "Converter", "Segmenter")
FAULTS = [
    Fault("WritesPastAnArray", "sanitize", "overrun"),
    Fault("WritesAfterARelease", "sanitize", "use_after_free"),
    Fault("SendsAnUnwrittenFrame", "sanitize", "uninitialized"),
    Fault("DrawsOnASharedFrame", "sanitize", "shared_write"),
    Fault("RefillsAFrameFromATick", "sanitize", "write_after_send"),
    Fault("RefillsAFrameFromStart", "sanitize", "write_after_send"),
    Fault("KeepsAnArrayEachFrame", "fail-on", "leak", frames=24),
    Fault("AsksForTooMuch", "fail-on", "failure"),
    Fault("WaitsForAnotherThread", "fail-on", "wait", without=_ON_A_GPU),
    Fault("AllocatesLate", "fail-on", "late-allocation", frames=16),
    Fault("MakesLargerFrames", "compare"),
    Fault("HasALargerTable", "compare", instead_of="HasATable"),
    Fault("AllocatesMoreOften", "compare"),
    Fault("KeepsALongerHistory", "compare", frames=24),
    Fault("KeepsAnArrayEachFrame", "compare", frames=24),
]


def correct_plan(seed):
    plan, dice = without(draw(seed), _BUGS), random.Random(f"habits {seed}")
    for stage in plan.stages:
        changed = _with_trait(plan, stage, dice.choice(_HABITS))
        plan = changed if dice.random() < 0.5 and is_valid(changed) else plan
    return plan


def planted(seed):
    """The app without its fault, the app with it, the stage that has it, and the fault."""
    fault = FAULTS[seed % len(FAULTS)]
    unchecked = ("HasItsOwnCupyPool",) * (fault.caught_by == "sanitize")
    plan = without(draw(seed), (*_BUGS, *fault.without, *unchecked))
    plan = replace(plan, frames=max(plan.frames, fault.frames))

    def places(plan):
        return [it for it in plan.stages if is_valid(_with_trait(plan, it, fault.trait))]

    if not places(plan):
        plan = _with_a_plain_branch(plan)
    stage = random.Random(f"place {seed}").choice(places(plan))
    before = _with_trait(plan, stage, fault.instead_of) if fault.instead_of else plan
    return before, _with_trait(plan, stage, fault.trait), stage, fault


def _with_trait(plan, stage, trait):
    return plan.with_stage(replace(stage, traits=(*stage.traits, trait)))


def _with_a_plain_branch(plan):
    """Every fault fits one of these stages."""
    source, keeper, other = (f"stage_{len(plan.stages) + it}" for it in range(3))
    receivers = Stage(keeper, (source,), ("KeepsAHistory",)), Stage(other, (source,))
    return replace(plan, stages=(*plan.stages, Stage(source, size=60 * KB), *receivers))


def problems_of_a_correct_app(seed, cuda_runtime):
    plan = correct_plan(seed)
    outcome = runs.run_with(plan, ["--sanitize"], cuda_runtime, seed)
    problems = [it["message"] for it in _errors_in(outcome)] or _failure_of(outcome)
    # Another seed makes the simulator finish its work at other times.
    both = [runs.run_with(plan, [], cuda_runtime, it) for it in (seed, seed + 1000)]
    if failures := [*_failure_of(both[0]), *_failure_of(both[1])]:
        return plan, problems + failures
    return plan, problems + [f"by chance: {it}" for it in _compared(*both).changes]


def problems_of_a_planted_fault(seed, cuda_runtime):
    before, plan, stage, fault = planted(seed)
    options = {"sanitize": ["--sanitize"], "fail-on": ["--fail-on", fault.kind], "compare": []}
    budget = ["--budget", "1GB"] * (fault.kind == "wait")
    outcome = runs.run_with(plan, options[fault.caught_by] + budget, cuda_runtime, seed)

    def is_it(name):
        return bool(name) and name.startswith(f"{stage.name}_")

    if fault.caught_by == "compare":
        baseline = runs.run_with(before, [], cuda_runtime, seed + 1000)
        if failures := [*_failure_of(baseline), *_failure_of(outcome)]:
            return plan, failures
        comparison = _compared(baseline, outcome)
        is_right = not comparison.passes and is_it(comparison.changes[0].operator)
        said = comparison.changes[:3]
    elif fault.caught_by == "sanitize":
        said = [(it["kind"], it["operator"]) for it in _errors_in(outcome)]
        is_right = bool(said) and all(kind == fault.kind and is_it(name) for kind, name in said)
    else:
        said = [it["operator"] for it in outcome.results.get("checks", {}).get(fault.kind, ())]
        # Other operators of a generated app may well wait, or take memory late.
        rightly_blamed = any if fault.kind in ("wait", "late-allocation") else all
        # And one that reads late keeps a copy of every frame until it stops, which is a leak.
        hoarders = tuple(f"{it.name}_" for it in plan.stages if it.has("ReadsLate", *LATE_READS))
        said = [
            it for it in said if is_it(it) or fault.kind != "leak" or not it.startswith(hoarders)
        ]
        is_right = bool(said) and rightly_blamed(map(is_it, said))
    has_failed = fault.caught_by == "compare" or outcome.code == 1
    if is_right and has_failed and outcome.results["app_exit_code"] == 0:
        return plan, []
    failure = _failure_of(outcome) if outcome.results.get("app_exit_code", 1) else []
    return plan, [f"{fault.trait} in {stage.name}, but {fault.caught_by} said {said}", *failure]


def _errors_in(outcome):
    return [it for it in outcome.results.get("findings", ()) if it["severity"] == "error"]


def _failure_of(outcome):
    return [f"exit code {outcome.code}: {outcome.printed[-600:]}"] if outcome.code != 0 else []


def _compared(*outcomes):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{at}.json") for at in range(2)]
        for path, outcome in zip(paths, outcomes, strict=True):
            path.write_text(json.dumps(outcome.results))
        return compare(*map(read_results, paths), _TOLERANCE)
