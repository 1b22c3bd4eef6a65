"""Finds the app's processes that outlive it. Whatever they do afterwards goes unseen."""

import re
import time
from contextlib import suppress
from pathlib import Path

# Helpers such as multiprocessing's resource tracker end by themselves, just after the app.
_GRACE_SECONDS, _POLL_SECONDS = 1.0, 0.02
# Only these, and programs that have loaded Holoscan, could go on to run a pipeline.
_MAY_RUN_A_PIPELINE = re.compile(r"python.*|(ba|da|z)?sh")


def surviving_processes(marker: str) -> list[int]:
    """The marker is text that only the app's environment has, and so its descendants' too."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (found := _processes_with(marker.encode())) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return found


def _processes_with(marker: bytes) -> list[int]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            may_run_one = _MAY_RUN_A_PIPELINE.fullmatch((folder / "exe").readlink().name)
            if marker in (folder / "environ").read_bytes() and (
                may_run_one or b"libholoscan_core.so" in (folder / "maps").read_bytes()
            ):
                found.append(int(folder.name))
    return found
