"""Configured against needed, as `tune` and the report both show it."""

from collections import defaultdict
from collections.abc import Sequence

from holopool._config.sizes import format_size
from holopool._report.advice import listed
from holopool._trace.sizing import BudgetSizing, Sizing

COLUMNS = ["Pool", "Class", "Made at", "Operators", "Configured", "Asked for", "Waits"]
COLUMNS += ["Least", "Headroom", "Advised"]


def row_of(sizing: Sizing) -> tuple[str, ...]:
    identity, headroom = sizing.shown_as, sizing.headroom
    advised = "" if sizing.suggested is None else format_size(sizing.suggested)
    if "num_blocks" in sizing.parameters:
        size, count = sizing.parameters["block_size"], sizing.parameters["num_blocks"]
        advised += f" ({count} of {format_size(size)})"
    return (
        sizing.display_name,
        "library" if sizing.library else identity.class_name,
        identity.made_at,
        identity.users,
        format_size(sizing.configured),
        format_size(sizing.peak_in_use),
        f"{sizing.waits:,}",
        "leaks" if sizing.leaks else "" if sizing.least is None else format_size(sizing.least),
        "" if headroom is None else f"+ {format_size(headroom)}",
        advised,
    )


def notes_once(sizings: Sequence[Sizing]) -> list[tuple[str, str]]:
    """Each note, after the names of the pools that it is for."""
    pools_by_note: dict[str, list[str]] = defaultdict(list)
    for sizing in sizings:
        for note in sizing.notes:
            pools_by_note[note].append(sizing.display_name)
    return [(listed(names), note) for note, names in pools_by_note.items()]


def budget_sentence(
    sizings: Sequence[Sizing], budget: BudgetSizing | None, app: str, file: str = "tuned.yaml"
) -> str:
    if budget is None:
        leaks = any(sizing.leaks for sizing in sizings)
        return (
            "No budget is enough while it leaks."
            if leaks
            else "Nothing was allocated that a budget would cover."
        )
    needs_both = any(sizing.was_too_small and sizing.keeps_its_limit for sizing in sizings)
    config = f"--config {file} " * needs_both  # a pool that a condition names keeps its limit
    least = "about " * budget.is_least_an_estimate + format_size(budget.least)
    return (
        f"Under one cap it needs {least} to run as it did. Less may do, with "
        f"pauses and waits. With headroom: `holopool run {config}{budget.option} {app}`"
    )
