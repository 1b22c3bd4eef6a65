"""The allocator sections of a config file: finding them, and reading them with line numbers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from holopool._config import parameters as read
from holopool._config.file import ConfigFile, YamlEntry, YamlNode
from holopool._config.identity import Identity
from holopool._config.parameters import Reader
from holopool._config.schemas import (
    APPLIES_TO,
    BLOCK,
    COMMON_KEYS,
    SCHEMAS,
    AllocatorSchema,
    Settings,
)
from holopool._config.sizes import shown
from holopool._errors import ConfigError

_ALL_KEYS = {key for schema in SCHEMAS.values() for key in schema.readers()}
# Operators have keys such as `storage_type` and `dev_id` too, so these alone make no allocator.
_WEAK_KEYS = {"dev_id", "backend", "strategy", "rdma", "wait_timeout", "max_memory", *BLOCK.keys}
_WEAK_KEYS |= {"sanitize"}
_NOT_SIZES = _WEAK_KEYS - {"max_memory", "block_size", "num_blocks"}
_MISTYPED_PAIR = re.compile(rf"({'|'.join(_ALL_KEYS)})\s*[:=\uff1a]")


@dataclass(frozen=True)
class Section:
    file: ConfigFile
    path: tuple[str, ...]
    entry: YamlEntry

    @classmethod
    def named(cls, file: ConfigFile, name: str) -> "Section":
        entry = file.section(name)
        section = cls(file, (name,) if entry.key == name else tuple(name.split(".")), entry)
        for following in section._entries_after()[:1]:
            for fault in _fallen_out(file, following, name, bool(section.entries)):
                raise fault
        return section

    def _entries_after(self) -> list[YamlEntry]:
        siblings = self.file.root.entries or {}
        for key in self.path[:-1]:
            siblings = siblings[key].node.entries or {}
        return list(siblings.values())[list(siblings).index(self.path[-1]) + 1 :]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def entries(self) -> Mapping[str, YamlEntry]:
        return self.entry.node.entries or {}

    def values(self) -> dict[str, Any]:
        return {key: entry.node.value() for key, entry in self.entries.items()}

    def subsections(self) -> list["Section"]:
        return [
            Section(self.file, (*self.path, key), self.file.checked(entry, f"{self.name}.{key}"))
            for key, entry in self.entries.items()
        ]

    def line_of(self, key: str) -> int:
        return self.entries.get(key, self.entry).line

    def fault(self, error: ConfigError) -> ConfigError:
        return self.file.fault(self.line_of(error._key), f"in section {self.name!r}, {error}")

    def read(self, readers: Mapping[str, Reader]) -> tuple[Settings, list[ConfigError]]:
        """The values that are right, and a fault for each that is not."""
        settings, faults = {}, []
        for key, value in self.values().items():
            try:
                settings[key] = read.read_parameter(key, value, readers)
            except ConfigError as error:
                faults.append(self.fault(error))
        return settings, faults

    def read_as(self, schema: AllocatorSchema) -> tuple[Settings, list[ConfigError]]:
        others: dict[str, Reader] = {"name": read.text, APPLIES_TO: Identity.from_data}
        settings, faults = self.read(schema.readers() | others)
        return {key: settings[key] for key in settings if key not in others}, faults

    def applies_to(self) -> Identity | None:
        """None too if it is wrong, which `read_as` reports."""
        try:
            return Identity.from_data(self.entries[APPLIES_TO].node.value())
        except (KeyError, ConfigError):
            return None

    def likely_schema(self) -> AllocatorSchema:
        if identity := self.applies_to():
            return SCHEMAS[identity.class_name]
        keys = _allocator_keys(self.entry.node)
        return max(SCHEMAS.values(), key=lambda schema: len(keys & set(schema.readers())))


def mappings(file: ConfigFile) -> Iterator[Section]:
    """Every mapping in the file, in order. One that aliases repeat is entered only once."""
    entered: set[YamlNode] = set()
    stack = [Section(file, (), YamlEntry("", 1, file.root))]
    while stack:
        section = stack.pop()
        node = section.entry.node
        if node.entries is not None:
            yield section
        if node not in entered:
            entered.add(node)
            children = [
                YamlEntry(str(at), item.line, item) for at, item in enumerate(node.items or [])
            ]
            children += section.entries.values()
            stack += [
                Section(file, (*section.path, child.key), child)
                for child in reversed(children)
                if child.node.depth and child.key != APPLIES_TO
            ]


def is_allocator(section: Section) -> bool:
    keys = _allocator_keys(section.entry.node)
    if keys - _WEAK_KEYS or len(keys & set(BLOCK.keys)) > 1:
        return True
    has_only_ours = len(keys) == len(section.entries) - (APPLIES_TO in section.entries)
    if has_only_ours and keys and (APPLIES_TO in section.entries or keys - _NOT_SIZES):
        return True
    named_so = _is_named_like_one(section.entry.key)
    return named_so and (bool(keys - set(COMMON_KEYS)) or 0 < len(keys) == len(section.entries))


def _is_named_like_one(name: str) -> bool:
    name = name.lower()
    return any(word in name for word in ("alloc", "pool", "memory")) and "stream_pool" not in name


def _fallen_out(
    file: ConfigFile, entry: YamlEntry, above: str | None, above_has_entries: bool
) -> Iterator[ConfigError]:
    """An operator's `dev_id` may follow its allocator, but not one that has no entries."""
    if entry.key in (_ALL_KEYS - _WEAK_KEYS if above_has_entries else _ALL_KEYS):
        place = (
            f"section {shown(above)}; indent it under that"
            if above
            else "any section; indent it under one"
        )
        yield file.fault(entry.line, f"{entry.key} is outside {place}")


def stray_parameters(section: Section) -> Iterator[ConfigError]:
    """Allocator keys that a slip of the keyboard has left outside any allocator section."""
    entries = list(section.entries.values())
    for earlier, entry in zip([None, *entries], entries, strict=False):
        key, name = entry.key, earlier.key if earlier and _is_named_like_one(earlier.key) else None
        is_empty = name and earlier and not earlier.node.depth and earlier.node.scalar is None
        yield from _fallen_out(section.file, entry, name, not is_empty)
        text = entry.node.scalar
        if isinstance(text, str) and _MISTYPED_PAIR.match(text):
            yield section.file.fault(
                entry.line,
                f"section {shown(key)} is text, not a mapping; write each parameter as "
                "`key: value`, with a space after the colon",
            )


def allocator_sections(file: ConfigFile) -> list[Section]:
    return [section for section in mappings(file) if section.path and is_allocator(section)]


def section_behind(
    file: ConfigFile, name: str, schema: AllocatorSchema, given: Settings
) -> Section | None:
    """The section that an allocator was most likely configured from, with `**self.kwargs(...)`."""
    matches = []
    for section in allocator_sections(file):
        settings, faults = section.read_as(schema)
        if not faults and settings.items() <= given.items():
            matches.append((section.entry.key == name, len(settings), section))
    best = max((match[:2] for match in matches), default=None)
    winners = [match[2] for match in matches if match[:2] == best]
    return winners[0] if len(winners) == 1 else None


def _allocator_keys(node: YamlNode) -> set[str]:
    """The allocator keys that a mapping has, or has misspelled."""
    return {match for key in node.entries or {} if (match := _intended_key(key))}


@cache
def _intended_key(key: str) -> str | None:
    if key in _ALL_KEYS:
        return key
    telling = ("mem", "block", "release", "exhaust", "reader", "storage")
    if not any(word in key.lower() for word in telling):
        return None
    return read.nearest(key.replace("-", "_").replace(" ", "_"), _ALL_KEYS, cutoff=0.82)
