"""Prints a comparison: for a terminal, as JSON, or as Markdown for a pull request."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict

from holopool._compare.changes import Change, Comparison
from holopool._config.sizes import format_size
from holopool._report.tables import plain, print_table

_COLUMNS = ("Operator", "What", "Baseline", "Current", "Change", "Verdict")
_MOST_ROWS_IN_MARKDOWN = 50  # a pull request's comment has a limit on its length
_Quote = Callable[[str], str]


def as_json(comparison: Comparison) -> dict[str, object]:
    changes = [asdict(it) | {"is_growth": it.is_growth} for it in comparison.changes]
    return {"passes": comparison.passes} | asdict(comparison) | {"changes": changes}


def print_text(comparison: Comparison) -> None:
    if comparison.changes:
        rows = (_row(change, str) for change in comparison.changes)
        print_table("What changed, worst first", _COLUMNS, rows)
    for line in (*_other_lines(comparison, repr), _verdict(comparison, repr)):
        print(plain(line))


def as_markdown(comparison: Comparison) -> str:
    parts = [f"**holopool:** {_verdict(comparison, _as_code)}"]
    if changes := comparison.changes:
        shown = [_row(it, _in_a_cell) for it in changes[:_MOST_ROWS_IN_MARKDOWN]]
        rows = _COLUMNS, ["---"] * len(_COLUMNS), *shown
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        if left_out := len(changes) - len(shown):
            parts.append(f"{left_out:,} smaller changes are left out.")
    if lines := list(_other_lines(comparison, _as_code)):
        parts.append("\n".join(f"- {line}" for line in lines))
    return "\n\n".join(parts)


def refusal_as_markdown(reason: str) -> str:
    return f"**holopool:** The runs were not compared: {_as_code(reason)}"


def _as_code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = str(plain(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1 or text != text.strip() or not text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _in_a_cell(text: str) -> str:
    return _as_code(text).replace("|", "\\|")


def _verdict(comparison: Comparison, quote: _Quote) -> str:
    tolerance = f"the tolerance of {100 * comparison.tolerance:g}%"
    if comparison.passes:
        return f"Nothing grew past {tolerance}."
    worst = comparison.changes[0].operator
    return f"Memory grew past {tolerance}, " + (
        f"most in {quote(worst)}." if worst else "in total."
    )


def _other_lines(comparison: Comparison, quote: _Quote) -> Iterator[str]:
    for old, new in comparison.renamed.items():
        yield f"Renamed: {quote(old)} is now {quote(new)}."
    for name, peak in comparison.added.items():
        yield f"Added: {quote(name)}, with a peak of {format_size(peak)}."
    for name, peak in comparison.removed.items():
        yield f"Removed: {quote(name)}, which had a peak of {format_size(peak)}."
    yield from comparison.notes


def _row(change: Change, quote: _Quote) -> tuple[str, ...]:
    what = {
        "peak": f"peak, {change.memory} memory",
        "working_set": f"made in one tick, {change.memory} memory",
        "allocations_per_frame": "allocations a frame",
        "taken": f"taken by pools and libraries, {change.memory}",
        "resident": "the whole process, host",
    }.get(change.measure, change.measure)
    ratio = change.current / change.baseline if change.baseline else 0
    amount = (
        "new"
        if not change.baseline
        else f"{ratio:.1f} times"
        if ratio >= 2
        else f"{ratio - 1:+.0%}"
    )
    verdict = "grew" if change.is_growth else "better"
    return (
        "(total)" if change.operator is None else quote(change.operator),
        what,
        _amount(change, change.baseline),
        _amount(change, change.current),
        amount,
        verdict + ", after growth upstream" * change.is_inherited,
    )


def _amount(change: Change, value: float) -> str:
    if change.measure == "leak":
        return "yes" if value else "no"
    if change.measure in ("failures", "waits"):
        return f"{value:,}"
    return f"{value:.3g}" if change.measure == "allocations_per_frame" else format_size(int(value))
