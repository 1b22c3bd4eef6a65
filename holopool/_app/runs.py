"""Watches the runs of whichever Holoscan is imported, so that a `Pool` knows its readers."""

import importlib
from contextlib import suppress
from typing import Any

from holopool._app import holoscan5


def watch_runs(holoscan: Any) -> None:
    if holoscan5.is_holoscan_5(holoscan):
        return holoscan5.watch(holoscan)
    # By name, since that module lies above this one. A Holoscan too old for it still has Pool.
    with suppress(ImportError):
        importlib.import_module("holopool.resources._lone_pools").watch_runs()
