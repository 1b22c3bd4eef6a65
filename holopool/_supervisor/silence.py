"""Reads `--silence OPERATOR[:KIND]`, which the sanitizer and `--fail-on` both follow."""

from collections.abc import Iterable

CHECKS = ("leak", "failure", "wait", "late-allocation")  # those of `--fail-on`
KINDS = ("overrun", "use_after_free", "uninitialized", "shared_write", "write_after_send", *CHECKS)


def kind_named(text: str) -> str | None:
    """However it was typed: in any case, and with hyphens or underscores."""
    plain = text.strip().lower().replace("-", "_")
    return next((kind for kind in KINDS if kind.replace("-", "_") == plain), None)


def operator_and_kind(entry: str) -> tuple[str, str | None]:
    """An operator's own name may have a colon in it."""
    operator, colon, last = entry.rpartition(":")
    return (operator, kind) if colon and (kind := kind_named(last)) else (entry, None)


def is_silenced(entries: Iterable[str], operator: str, kind: str, *, is_a_warning: bool) -> bool:
    silenced = set(map(operator_and_kind, entries))
    return (operator, kind) in silenced or (is_a_warning and (operator, None) in silenced)
