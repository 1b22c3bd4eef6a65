"""Keeps `tune`'s traces readable, even if the temporary folder is emptied during a long run.

A deleted file lasts for as long as it is open. So we open each trace when we first hear of it.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from holopool._supervisor.results import ProcessResult


class KeptTraces(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._descriptors: dict[str, int] = {}

    def keep_trace_of(self, result: ProcessResult) -> None:
        if result.trace and result.trace not in self._descriptors:
            with suppress(OSError, StopIteration):  # reading it later gives the error
                self._descriptors[result.trace] = descriptor = _open(result.trace, result.pid)
                self.callback(os.close, descriptor)

    def path_of(self, trace: str) -> Path:
        descriptor = self._descriptors.get(trace)
        return Path(trace if descriptor is None else f"/proc/self/fd/{descriptor}")


def _open(path: str, writer: int) -> int:
    """If it has been deleted already, the process that writes it still has it open."""
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        deleted = Path(f"{os.path.realpath(path)} (deleted)")
        links = Path(f"/proc/{writer}/fd").iterdir()
        return os.open(
            next(it for it in links if Path(os.path.realpath(it)) == deleted), os.O_RDONLY
        )
