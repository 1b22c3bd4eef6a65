"""Works out a new allocator's identity from the line of the app that makes it."""

import linecache
import os
import re
import sys
from collections import Counter
from dataclasses import replace
from types import FrameType

from holopool._config.identity import Identity
from holopool._config.schemas import AllocatorSchema

_OUR_MODULE = re.compile(r"holopool\.(_|resources|operators)")


def identify(allocator: object, schema: AllocatorSchema, name: str) -> Identity:
    """Of an allocator whose constructor is running on this thread."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and (
        _OUR_MODULE.match(str(frame.f_globals.get("__name__")))
        or (frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is allocator)
    ):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    assignment = rf"\b(\w+) *= *(\w+\.)*{re.escape(type(allocator).__name__)}\b"
    target = re.search(assignment, linecache.getline(file, line)[:1000])
    return Identity(
        schema.name, name, f"{os.path.basename(file)}:{line}", target[1] if target else ""
    )


class Numbering:
    """Numbers the pools that have the same class, name and variable, as those made in a loop do."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, ...]] = Counter()

    def numbered(self, identity: Identity) -> Identity:
        key = identity.class_name, identity.name, identity.variable
        self._counts[key] += 1
        return replace(identity, number=self._counts[key])


pools_with_no_app = Numbering()
