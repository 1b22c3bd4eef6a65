"""The versions of Holoscan 3 and 4 that holopool is tested with.

A newer version works if it has the symbols that native/holoscan/ looks for. But its operators count
as known (gxf/traits.py) only once it is listed here.
"""

import re
import sys

from holopool._cudart import loaded_path
from holopool._errors import ConfigError

TESTED_VERSIONS = ("3.8", "3.9", "3.10", "3.11", "4.0", "4.1", "4.2", "4.3", "4.4", "4.5", "4.6")
TESTED_RANGE = f"{TESTED_VERSIONS[0]} to {TESTED_VERSIONS[-1]}"


def loaded_version() -> str:
    """That of the Python package, or in a C++ app what the name of the library's file says."""
    if version := getattr(sys.modules.get("holoscan"), "__version__", None):
        return str(version)
    return (loaded_path("libholoscan_core.so") or "").rpartition(".so")[2].lstrip(".")


def is_a_tested_version() -> bool:
    return ".".join(loaded_version().split(".")[:2]) in TESTED_VERSIONS


def is_older_than(version: str) -> bool:
    return _numbers_in(loaded_version()) < _numbers_in(version)


def why_too_old(version: str) -> str | None:
    """A version that gives only its major number, or none, gets the benefit of the doubt."""
    numbers, oldest = _numbers_in(version), _numbers_in(TESTED_VERSIONS[0])
    if numbers >= oldest[: len(numbers)]:
        return None
    return f"this is Holoscan {version}, and holopool needs {TESTED_RANGE}, or 5"


def cannot_serve(reason: object) -> ConfigError:
    return ConfigError(
        f"holopool cannot serve the operators of Holoscan {loaded_version()}: {reason}. It is "
        f"tested with Holoscan {TESTED_RANGE}; install one of those, or a newer holopool"
    )


def _numbers_in(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)[:2]]
