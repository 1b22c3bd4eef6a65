"""Starts and ends a trace, and writes its notes. The engine writes the events."""

import json
import os
import struct
from pathlib import Path

from holopool import _core
from holopool._holders import trace_all_holders
from holopool._profile import Profile
from holopool._recipes import spelled

MAGIC, VERSION, RECORD_BYTES = b"holopool trace\r\n", 1, 32
HEADER = struct.Struct("<16sII8x")
_MOST_HEAPS = 2**16 - 1


class TraceWriter:
    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path
        self._file = path.open("wb", buffering=0)
        self._file.write(HEADER.pack(MAGIC, VERSION, RECORD_BYTES))
        # The header and the end record take the room of two.
        _core.start_trace(self._file.fileno(), max(0, most_bytes // RECORD_BYTES - 2))
        trace_all_holders()

    def add(self, number: int, profile: Profile, heap: _core.Heap) -> None:
        if number > _MOST_HEAPS:
            return
        section = profile.section()
        in_file = section.entries if section else {}
        note = {
            "heap": number,
            "name": profile.name,
            "class": profile.recipe.name,
            "section": section.path if section else None,
            "cuda": profile.layout.cuda,
            "memory_pools": heap.device is not None and _core.has_memory_pools(heap.device),
            "parameters": spelled(profile.given),
            "from_code": [key for key in profile.given if key not in in_file],
        }
        _core.trace_note(json.dumps(note) + "\n")
        heap.trace_as(number)

    def close(self) -> str | None:
        """Returns what went wrong, if the trace ended early."""
        error = _core.finish_trace()
        self._file.close()
        return f"{self._path} is cut short: {os.strerror(error)}" if error else None
