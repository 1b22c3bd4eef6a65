"""Which kind of Holoscan is installed."""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from holopool._holoscan.versions import TESTED_RANGE, why_too_old


def is_holoscan_5(holoscan: ModuleType) -> bool:
    return "Graph" in vars(holoscan)


def holoscan_has_resources() -> bool | None:
    """True for Holoscan 3 and 4, false for 5, and None for none. It does not import Holoscan."""
    spec = find_spec("holoscan")
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin).with_name("resources").is_dir()


def why_holoscan_is_too_old() -> str | None:
    """It does not import Holoscan, since an old one may fail to load for reasons of its own."""
    spec = find_spec("holoscan")
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else None
    libraries = sorted(folder.glob("libholoscan_core.so.*.*")) if folder else []
    return why_too_old(libraries[-1].name.partition(".so.")[2]) if libraries else None


def require_resources(what: str) -> None:
    has_resources = holoscan_has_resources()
    if has_resources is None:
        raise ModuleNotFoundError(
            f"{what} needs Holoscan {TESTED_RANGE}, and there is no Holoscan here. Install one, "
            "or use holopool.Pool, which needs none",
            name="holoscan",
        )
    if too_old := why_holoscan_is_too_old():
        raise ImportError(too_old)
    if not has_resources:
        raise ImportError(
            f"{what} needs Holoscan {TESTED_RANGE}: Holoscan 5 has no resources and no pluggable "
            "allocators. Use holopool.Pool in your operators, or `holopool run`"
        )
