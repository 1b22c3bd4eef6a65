"""The result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "absent", "skipped", "warning", "fault"]
    detail: str
    fix: str | None = None  # every warning and fault has one
