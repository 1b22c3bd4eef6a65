"""What an allocator is, and where it was made and configured."""

import linecache
import logging
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from holopool._config.file import ConfigFile
from holopool._config.heap_config import HeapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import SCHEMAS, AllocatorSchema, Settings
from holopool._config.sections import Section, section_behind
from holopool._errors import ConfigError
from holopool._holders import holder_name
from holopool._stats import Snapshot

_OUR_MODULE = re.compile(r"holopool\.(_|resources|operators)")
allocators: WeakValueDictionary[int, Any] = WeakValueDictionary()  # all, by the id of their info
numbers_with_no_app: Counter[tuple[str, ...]] = Counter()


@dataclass
class AllocatorInfo:
    """The engine holds this, so it must not refer to the allocator."""

    identity: Identity
    given: Settings
    settings: Settings
    heap_config: HeapConfig
    logger: logging.Logger = field(default=logging.getLogger("holopool"))
    config_path: str | None = None
    known_section: Section | None = None
    name_of: Callable[[int], str] = holder_name
    library: str | None = None  # whose memory it serves, if the app did not make it
    # The sizes that the app's conditions wait for in it. None is a stock one's, which it hides.
    awaited: tuple[int | None, ...] = ()
    has_ended: bool = False  # its run
    # From `--config`: the settings that win over those given, and the entries that are for it.
    imposed: Settings = field(default_factory=dict)
    entries: tuple[Section, ...] = ()
    _found_section: tuple[Settings, Section | None] | None = None

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def schema(self) -> AllocatorSchema:
        return SCHEMAS[self.identity.class_name]

    @property
    def title(self) -> str:
        if self.library:
            return f"The pool for {self.library}"
        return f"{self.schema.name} {self.name!r}"

    @property
    def full_title(self) -> str:
        return self.title if self.library else str(self.identity)

    def identity_in(self, snapshot: Snapshot) -> Identity:
        """If it was not seen being given to any operator, those that drew on it stand in."""
        labels = {
            label
            for pool in snapshot["subheaps"]
            for label, (*_, allocations) in pool["holders"].items()
            if label and allocations
        }
        askers = tuple(sorted(map(self.name_of, labels)))
        return replace(self.identity, operators=self.identity.operators or askers)

    def section(self) -> Section | None:
        """Its section of the config file, looked for only when it is needed."""
        if self.known_section or not self.config_path:
            return self.known_section
        if not self._found_section or self._found_section[0] != self.given:
            self._found_section = self.given.copy(), self._look_for_section(self.config_path)
        return self._found_section[1]

    def _look_for_section(self, path: str) -> Section | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the constructor has given them
                return section_behind(ConfigFile(path), self.name, self.schema, self.given)
        except ConfigError:
            return None  # the advice goes without a line number

    def where_to_write(self, key: str) -> str:
        """The end of a sentence of advice."""
        in_code = key in self.keys_set_in_code()
        section = self.entries[0] if self.entries else None if in_code else self.section()
        if section is None:
            return " in its parameters"
        return f" in section {section.name!r} ({section.file.path}:{section.line_of(key)})"

    def keys_set_in_code(self) -> list[str]:
        """Those that its section lacks, or gives another value."""
        section = self.section()
        in_file = section.read_as(self.schema)[0] if section else {}
        return [key for key, value in self.given.items() if in_file.get(key) != value]


def number_among_those_with_no_app(info: AllocatorInfo) -> None:
    key = info.identity.class_name, info.name, info.identity.variable
    numbers_with_no_app[key] += 1
    info.identity = replace(info.identity, number=numbers_with_no_app[key])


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
