"""Which kind of Holoscan is installed."""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


def is_holoscan_5(holoscan: ModuleType) -> bool:
    return "Graph" in vars(holoscan)


def holoscan_has_resources() -> bool | None:
    """True for Holoscan 3 and 4, false for 5, and None for none. It does not import Holoscan."""
    spec = find_spec("holoscan")
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin).with_name("resources").is_dir()


def require_resources(what: str) -> None:
    has_resources = holoscan_has_resources()
    if has_resources is None:
        raise ModuleNotFoundError(
            f"{what} needs Holoscan 3.11 or 4, and there is no Holoscan here. Install one, or use "
            "holopool.Pool, which needs none",
            name="holoscan",
        )
    if not has_resources:
        raise ImportError(
            f"{what} needs Holoscan 3.11 or 4: Holoscan 5 has no resources and no pluggable "
            "allocators. Use holopool.Pool in your operators, or `holopool run`"
        )
