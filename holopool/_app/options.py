"""What `run`, `tune` and `install` ask for. It reaches the app's processes in their environment."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "HOLOPOOL_RUN"
_STARTUP = Path(__file__).with_name("startup")


@dataclass(frozen=True)
class Options:
    folder: str  # where each process leaves its results
    launcher: int | None = None  # the process whose child is the app itself
    unknown_readers: str | None = None
    sanitize: bool = False
    sanitize_silence: Sequence[str] = ()
    libraries: bool = True
    raise_cap_on_failure: bool = False
    trace: str | None = None
    trace_limit: int = 0
    trace_keeps_latest: bool = False
    config: str | None = None
    budget: int | float | None = None  # as `read_budget` gives it
    arguments: str = "app.py"  # for advice that names a command

    def as_environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": path}

    @classmethod
    def inherited(cls) -> "Options | None":
        """None in a process that has outlived the one that asked."""
        options = cls(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None
        return options if options and os.path.isdir(options.folder) else None
