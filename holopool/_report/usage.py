"""How much memory an app had, and whose it was. `run`, `tune` and `report` all open with this."""

from collections.abc import Sequence
from dataclasses import asdict

from holopool._config.sizes import format_size
from holopool._report.tables import print_table, with_the_rest_left_out
from holopool._supervisor.results import OperatorUse, Total

TOTAL_COLUMNS = ("Where", "Total", "Pools", "Libraries' caches", "Straight from CUDA", "The rest")
OPERATOR_COLUMNS = ("Operator", "From", "Memory", "Peak", "Allocations a frame", "Waits")


def usage_as_json(totals: Sequence[Total], uses: Sequence[OperatorUse]) -> dict[str, object]:
    return {
        "totals": {each.place: {"total": each.total} | each.parts for each in totals},
        "operators": [asdict(use) for use in uses],
    }


def print_usage(
    totals: Sequence[Total], uses: Sequence[OperatorUse], *, stderr: bool, most_rows: int = 10
) -> None:
    if totals:
        print_table("Peak memory", TOTAL_COLUMNS, map(total_row, totals), stderr=stderr)
    if uses:
        shown, footer = with_the_rest_left_out(
            uses, most_rows, lambda use: (use.growing, bool(use.waits), use.peak_in_use), "rows"
        )
        rows = map(_operator_row, shown)
        print_table("Memory by operator", OPERATOR_COLUMNS, rows, footer=footer, stderr=stderr)


def total_row(total: Total) -> tuple[str, ...]:
    return total.place, *map(format_size, (total.total, *total.parts.values()))


def _operator_row(use: OperatorUse) -> tuple[str, ...]:
    each = use.allocations_per_frame
    return (
        use.operator,
        use.source if use.is_library else f"pool {use.source!r}",
        use.memory,
        format_size(use.peak_in_use) + ", estimated" * use.estimated + ", growing" * use.growing,
        "" if each is None else f"{each:.3g}",
        f"{use.waits:,}",
    )
