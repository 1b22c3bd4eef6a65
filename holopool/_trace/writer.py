"""Starts and ends a trace, and writes its notes. The engine writes the events."""

import json
import os
import struct
from pathlib import Path

from holopool import _core
from holopool._config.schemas import spelled
from holopool._holders import trace_all_holders
from holopool._memory.info import AllocatorInfo

MAGIC, VERSION, RECORD_BYTES = b"holopool trace\r\n", 1, 32
HEADER = struct.Struct("<16sII8x")
_MOST_HEAPS = 2**16 - 1


class TraceWriter:
    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path
        path.write_bytes(HEADER.pack(MAGIC, VERSION, RECORD_BYTES))
        # The header and the end record take the room of two.
        _core.start_trace(str(path.absolute()), max(0, most_bytes // RECORD_BYTES - 2))
        trace_all_holders()

    def add(self, number: int, info: AllocatorInfo, heap: _core.Heap) -> None:
        if number > _MOST_HEAPS:
            return
        section = info.section()
        note = {
            "heap": number,
            "name": info.name,
            "class": info.schema.name,
            "section": section.path if section else None,
            "cuda": info.heap_config.cuda,
            "memory_pools": heap.device is not None and _core.has_memory_pools(heap.device),
            "parameters": spelled(info.given),
            "from_code": info.keys_set_in_code(),
        }
        _core.trace_note(json.dumps(note) + "\n")
        heap.trace_as(number)

    def close(self) -> str | None:
        """Returns what went wrong, if the trace ended early."""
        error = _core.finish_trace()
        return f"{self._path} is cut short: {os.strerror(error)}" if error else None
