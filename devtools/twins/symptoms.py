"""Where an app did worse under holopool than on stock."""

import re
from typing import NamedTuple

from twins import counted, runs, tally
from twins.plan import KB, MB
from twins.traits import (
    CAPTURES,
    DIRECT_CALLS,
    HOARDS,
    LATE_READS,
    SIZE_PATTERNS,
    STOCK_POOLS,
    THREADED,
    WORKERS,
    Place,
)

# These depend on how threads took turns, so a new one counts only if it comes again.
MEASURED = ("device memory", "resident memory", "blocking calls", "time", "complaint")
_SHARE, _SHARE_COUNTED = 1.1, 0.99
_MORE_DEVICE_MEMORY = 4 * MB
_MORE_RESIDENT_MEMORY = 32 * MB  # holopool's own modules take most of this
_MORE_CALLS = 10  # a pool takes its memory at the start, and gives it back at the end


class Symptom(NamedTuple):
    mode: str
    kind: str
    detail: str

    def __str__(self):
        return f"{self.mode}: {self.kind}: {self.detail}"


class InvalidTwinError(Exception):
    """The app goes wrong on stock, so the fault is the generator's."""

    def __init__(self, plan, outcome):
        super().__init__(f"exit code {outcome.code}:\n{outcome.printed[-2000:]}")
        self.plan = plan


def examine(plan, modes=runs.MODES, cuda_runtime="simulated", seed=0):
    def run(mode, plan=plan):
        return runs.run(plan, mode, cuda_runtime, seed)

    # A stock pool may reuse a frame too early, which is no excuse for ours to. UnboundedAllocator
    # waits for the device, so it gives the right output. It could not run beside a busy stream.
    safe_plan = plan.without(*STOCK_POOLS, "HasABusyStream") if plan.has(*STOCK_POOLS) else plan
    on_stock = {each: run("python", each) for each in {plan, safe_plan}}
    stock, right = on_stock[plan], on_stock[safe_plan]
    if stock.code != 0:
        raise InvalidTwinError(plan, stock)
    if right.code != 0 or right.violations or not right.output:
        raise InvalidTwinError(safe_plan, right)
    ours = {mode: run(mode) for mode in modes}
    if "run" in ours:
        tally.add(plan, ours["run"], stock)
    return [it for mode in modes for it in compare(plan, mode, ours[mode], stock, right.output)]


def compare(plan, mode, ours, stock, right_output):
    if ours is None:
        grows = any(_may_grow(Place(stage, plan)) for stage in plan.stages)
        return [] if grows else [Symptom(mode, "unwatched", "tune gave no budget")]
    if failure := _failure(ours):  # all else would follow from it
        return [Symptom(mode, *failure)]
    found = [*_results(mode, ours, stock, right_output)]
    if mode == "sanitize":  # it is meant to take more memory and time, and to wait
        found += _findings(plan, ours)
    else:
        found += _costs(plan, ours, stock)
    if mode == "run" and _has_frames_to_count(plan) and not ours.results.get("operators"):
        found.append(("unwatched", "no operator's memory was counted"))
    if mode == "run" and "allocated" in stock.figures:
        found += _miscounts(plan, ours, stock)
    return [Symptom(mode, *each) for each in found]


def _miscounts(plan, ours, stock):
    right, nameless, expected = counted.share_counted(plan, ours, stock)
    if right + nameless < _SHARE_COUNTED * expected:
        yield "miscounted", f"{right / expected:.1%} of the bytes are under the right operator"
    if names := counted.falsely_estimated(plan, ours, stock):
        yield "miscounted", f"too large an estimate for {names[0]}"


def _failure(ours):
    if ours.code is None:
        return "exit code", f"it had not ended after {runs.TIME_LIMIT} s"
    has_errors = any(it["severity"] == "error" for it in ours.results.get("findings") or [])
    if ours.code == int(has_errors) and "Traceback" not in ours.printed:
        return None
    errors = re.findall(r"^[\w.]*Error\b.*", ours.printed, re.M)[-1:]
    errors += re.findall(r"^holopool: .*", ours.printed, re.M)
    why = [*ours.violations, *errors, " ".join(ours.printed.split())[-300:]][0]
    return "exit code", f"{ours.code}: {why[:300]}"


def _results(mode, ours, stock, right_output):
    if ours.violations:
        yield "race", ours.violations[0]
    for output in (ours.output, ours.output_under_tune):
        if output not in (right_output, None):
            yield "output", min(set(output) - set(right_output), default="lines are missing")
            break
    for complaint in set(ours.lines("complaint:")) - set(stock.lines("complaint:")):
        # The sanitizer waits for the device.
        if mode != "sanitize":
            yield "complaint", complaint


def _in_ticks(plan, *traits):
    """The stages with one of these traits that do that work in their own ticks."""
    return [each for each in plan.stages if each.has(*traits) and not each.has(*WORKERS)]


def _may_grow(place):
    """What this stage holds does keep rising."""
    # A deep queue may take the whole of a short run to fill.
    is_at_a_deep_queue = any(each.has("DeepQueue") for each in (place, *place.receivers))
    if is_at_a_deep_queue and place.plan.has(*THREADED):
        return True
    takes_growing_frames = any(each.maker.has("Grows") for each in place.senders)
    return place.has(*HOARDS, "Grows", "ReadsLate", *LATE_READS) or takes_growing_frames


def _is_true(finding, plan):
    def deserves_it(place):
        if finding["kind"] == "leak":
            return _may_grow(place)
        return place.has({"overrun": "Overruns", "uninitialized": "Ping"}.get(finding["kind"]))

    # What a worker thread does is laid at whichever tick ends next, as the manual says.
    suspects = [
        stage
        for stage in plan.stages
        if finding["operator"].startswith(f"{stage.name}_") or stage.has(*WORKERS)
    ]
    return any(deserves_it(Place(stage, plan)) for stage in suspects)


def _has_frames_to_count(plan):
    return any(
        Place(stage, plan).computes
        and stage.size >= 4 * KB
        and not stage.has(*WORKERS, *SIZE_PATTERNS)
        for stage in plan.stages
    )


def _findings(plan, ours):
    findings = ours.results.get("findings") or []
    for finding in findings:
        if not _is_true(finding, plan):
            yield "false finding", f"{finding['kind']} by {finding['operator']}"
            break
    leakers = (
        _in_ticks(plan, "KeepsSmallArrays", "KeepsPinnedArrays", "LeaksCudaMemory")
        if plan.frames >= 24
        else []
    )
    # The sanitizer says that it cannot check the arrays of an app's own allocator.
    overrunners = [] if plan.has("HasItsOwnCupyPool") else _in_ticks(plan, "Overruns")
    for kind, stages in (("overrun", overrunners), ("leak", leakers)):
        named = " ".join(each["operator"] for each in findings if each["kind"] == kind)
        if missed := [stage.name for stage in stages if stage.name not in named]:
            yield "missed finding", f"{kind} by {missed[0]}"


def _queued_bytes(plan):
    """On a threaded scheduler, this much more may be in flight in one run than in another."""
    if not plan.has(*THREADED):
        return 0
    largest = max(stage.size for stage in plan.stages) * (4 if plan.has("Converter") else 1)
    slots = sum(len(it.senders) * (16 if it.has("DeepQueue") else 1) for it in plan.stages)
    return plan.copies * largest * min(slots + 1, plan.frames * len(plan.stages))


def _costs(plan, ours, stock):
    def in_mb(*sizes):
        return "{:.1f} MB against {:.1f}".format(*(size / MB for size in sizes))

    device, stock_device = (each.figures.get("device", 0) for each in (ours, stock))
    if ours.budget is None:
        cache, stock_cache = (each.figures.get("cupy", 0) for each in (ours, stock))
        # How threads take turns, and which streams get the same handle, differ in each run. Those
        # leave CuPy's pool other gaps.
        varies = plan.has(*THREADED, "StreamPerFrame")
        if cache > (_SHARE * stock_cache + _queued_bytes(plan) if varies else stock_cache):
            yield "device memory", f"{in_mb(cache, stock_cache)} in CuPy's pool"
        if device > _SHARE * stock_device + _MORE_DEVICE_MEMORY + _queued_bytes(plan):
            yield "device memory", in_mb(device, stock_device)
    else:
        is_partly_outside = plan.has(
            *WORKERS, *CAPTURES, *DIRECT_CALLS, "WorksAfterTheRun", "HasItsOwnCupyPool"
        )
        if device > ours.budget + stock_device * is_partly_outside:
            yield "device memory", f"{in_mb(device, ours.budget)} of budget"

    # The simulator keeps device memory in the process, where it must not count a second time.
    resident, stock_resident = (each.figures["resident"] for each in (ours, stock))
    more = _MORE_RESIDENT_MEMORY + max(device - stock_device, 0) + _queued_bytes(plan)
    if resident > _SHARE * stock_resident + more:
        yield "resident memory", in_mb(resident, stock_resident)

    if ours.blocking_calls > _SHARE * stock.blocking_calls + _MORE_CALLS * plan.copies:
        yield "blocking calls", f"{ours.blocking_calls} against {stock.blocking_calls}"

    # This is no benchmark. It catches only a cost that grows faster than the app.
    seconds, stock_seconds = (each.figures["cpu_seconds"] for each in (ours, stock))
    if seconds > 4 * stock_seconds + 3:
        yield "time", f"{seconds:.1f} s of CPU against {stock_seconds:.1f}"
