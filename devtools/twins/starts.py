"""Checks that an app gives the same output, table and findings however it is started."""

from dataclasses import replace

from twins import runs
from twins.traits import APP_RULES, STARTS, THREADED, WORKERS, is_valid, without

_COLUMNS = ("operator", "source", "memory", "peak_in_use", "allocations_per_frame", "growing")


def differences(plan, cuda_runtime="simulated", seed=0):
    """A line for each way of starting that differs from a plain `run()`.

    Threads would make peaks differ from run to run, so the app has none of its own.
    """
    plan = without(plan, (*APP_RULES, *THREADED, *WORKERS))

    def summary(*start):
        outcome = runs.run(replace(plan, traits=start), "sanitize", cuda_runtime, seed)
        rows, findings = (outcome.results.get(key) or [] for key in ("operators", "findings"))
        return {
            "exit code": outcome.code,
            "output": outcome.output,
            "completeness": outcome.results.get("complete"),
            "table": {tuple(row[column] for column in _COLUMNS) for row in rows},
            "findings": {(it["kind"], it["operator"], it["count"]) for it in findings},
        }

    plain = summary()
    if not plain["completeness"]:
        return [f"a plain run was not seen whole: {plain}"]
    return [
        f"{start}: its {part} is {value}, against {plain[part]}"
        for start in STARTS
        if is_valid(replace(plan, traits=(start,)))
        for part, value in summary(start).items()
        if value != plain[part]
    ]
