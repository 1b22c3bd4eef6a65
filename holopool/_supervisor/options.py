"""What `run`, `tune` and `install` ask for.

The options travel as JSON in an environment variable, so every child of the app inherits them.
"""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from holopool._supervisor.preload import preload_environment

VARIABLE = "HOLOPOOL_RUN"
WARM_UP_FRAMES = 10
_SITE_FOLDER = Path(__file__).parents[1] / "_startup/site"


@dataclass(frozen=True)
class Options:
    collector: str = ""  # where to send results; see channel.py. Empty if nobody asked for any
    launcher: int | None = None  # the process whose child is the app itself
    starts_a_program: bool = False  # whether that child is an executable or a script, not Python
    python_path: Sequence[str] = ()  # for the Python that a C++ app is given
    unknown_readers: str | None = None
    sanitize: bool = False
    sanitize_silence: Sequence[str] = ()
    fail_on: Sequence[str] = ()
    warm_up: int = WARM_UP_FRAMES
    libraries: bool = True
    is_tuning: bool = False
    trace: str | None = None
    trace_limit: int = 0
    trace_keeps_latest: bool = False
    config: str | None = None
    budget: int | float | None = None  # as `read_budget` gives it
    arguments: str = "app.py"  # what `python` was given, for advice that names a command

    @property
    def is_whole_app(self) -> bool:
        """Whether the process is under `run`, `tune` or `install`, and not merely importing us."""
        return bool(self.collector)

    @property
    def overrides(self) -> dict[str, object]:
        """The pool settings that win over the app's own."""
        keys = ("unknown_readers", "sanitize", "sanitize_silence")
        return {key: value for key in keys if (value := getattr(self, key))}

    @property
    def guarantees(self) -> list[str]:
        """The checks, limits and sizes that were asked for. They fail if we miss part of a run."""
        asked = {
            "--sanitize": self.sanitize,
            "--budget": self.budget,
            "--config": self.config,
            "--fail-on": self.fail_on,
            "tune": self.is_tuning,
        }
        return [name for name, value in asked.items() if value]

    @property
    def why_libraries_are_served(self) -> str:
        """The options that need CuPy's and NumPy's every array to come from us. Empty if none."""
        asked = [name for name in self.guarantees if name in ("--sanitize", "--budget")]
        return " and ".join(asked)

    def as_environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(_SITE_FOLDER), os.environ.get("PYTHONPATH")]))
        options = asdict(self) | {"python_path": [os.path.abspath(each) for each in sys.path]}
        for_python = {VARIABLE: json.dumps(options), "PYTHONPATH": path}
        return for_python | preload_environment(self.collector)

    @classmethod
    def inherited(cls) -> "Options | None":
        return cls(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None
