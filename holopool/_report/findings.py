"""The sanitizer's findings, over all of an app's processes."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from holopool._memory.findings import Finding
from holopool._report.operators import uses_of
from holopool._report.results import ProcessResult
from holopool._report.tables import print_table


def findings_of(results: Sequence[ProcessResult]) -> list[Finding] | None:
    """One for each kind, operator and place, errors first. None if nothing was sanitized."""
    if all(result.findings is None for result in results):
        return None
    merged: dict[tuple[object, ...], Finding] = {}
    for found in (each for result in results for each in result.findings or ()):
        key = found.kind, found.severity, found.operator, found.maker, found.line
        first = merged.get(key)
        merged[key] = replace(first, count=first.count + found.count) if first else found
    return sorted(merged.values(), key=lambda found: found.severity)


def has_errors(results: Sequence[ProcessResult]) -> bool:
    return any(found.severity == "error" for found in findings_of(results) or ())


def warn_of_idle_silences(names: Sequence[str], results: Sequence[ProcessResult]) -> None:
    operators = sorted({name for each in results for run in each.ticks for name in run})
    if names and findings_of(results) is None:
        print("holopool: --silence does nothing without --sanitize", file=sys.stderr)
    elif operators and (unknown := sorted(set(names) - set(operators))):
        print(
            f"holopool: --silence names {unknown}; the operators are {operators}", file=sys.stderr
        )


def print_findings(results: Sequence[ProcessResult]) -> None:
    """Each was logged in full when it was first found."""
    if findings := findings_of(results):
        rows = [
            (it.kind, it.severity, it.operator, f"{it.count:,}", it.maker or "", it.line or "")
            for it in findings
        ]
        columns = ("Kind", "Severity", "Operator", "Count", "Made by", "At")
        print_table("The sanitizer's findings", columns, rows, stderr=True)
    elif findings is not None:
        is_growing = any(use.growing for use in uses_of(results))
        more = ". A longer run will tell whether that growth is a leak" if is_growing else ""
        print(f"holopool: the sanitizer found nothing{more}", file=sys.stderr)
