"""Matches the entries of a sizes file with an app's pools, for `--config` in `run` and `replay`.

An entry is one section of the file. With `applies_to` it describes its pool. Without, it is for
every pool that read the section of that name in the app's own config, or that has that name.
"""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from holopool._config.file import ConfigFile
from holopool._config.identity import Identity
from holopool._config.schemas import APPLIES_TO, RMM, SCHEMAS, AllocatorSchema, Settings
from holopool._config.sections import Section, is_allocator, mappings, stray_parameters
from holopool._errors import ConfigError

SectionPath: TypeAlias = tuple[str, ...]

# A tuned file's opening comment starts with these. Formats 1 and 2 lack the second.
TUNED_BEGINNING, TUNED_FORMAT = "# Sizes from holopool.", " Format 3."


class Candidate(NamedTuple):
    identity: Identity
    section: SectionPath | None  # of the app's own config


@dataclass(frozen=True)
class SizeEntry:
    section: Section
    identity: Identity | None  # from `applies_to`

    @property
    def is_a_filter(self) -> bool:
        """`tune` always writes `made_at`. An entry without it is for all the pools that fit it."""
        return self.identity is not None and not self.identity.made_at

    def admits(self, pool: Identity) -> bool:
        assert self.identity
        wanted, found = vars(self.identity), vars(pool)
        keys = {"class_name", *self.section.values()[APPLIES_TO]} - {"class", "operators"}
        shares = not wanted["operators"] or set(wanted["operators"]) & set(pool.operators)
        return bool(shares) and all(wanted[key] == found[key] for key in keys)


def read_entries(path: str | os.PathLike[str]) -> list[SizeEntry]:
    """Raises the first fault that `check` would list."""
    file, entries = ConfigFile(path), []
    for section in mappings(file):
        faults = list(file.duplicate_faults(section.entry.node))
        if section.path and is_allocator(section):
            faults += section.read_as(section.likely_schema())[1]
            entries.append(SizeEntry(section, section.applies_to()))
        else:
            faults += stray_parameters(section)
        if faults:
            raise faults[0]
    if file.root.entries and not entries:
        raise ConfigError(f"{path} has no sizes in it; make it with `holopool tune --output FILE`")
    return entries


def sizes_of(section: Section, schema: AllocatorSchema, on_cuda: bool) -> Settings:
    """An entry's settings, with those of an older tuned file brought up to date.

    Formats 1 and 2 sized an RMMAllocator by its live bytes, since its slabs could exceed its cap.
    One slab of that size may be too fragmented to serve them, whereas slabs that fit can be traded.
    """
    settings = section.read_as(schema)[0]
    is_older = any(
        line.startswith(TUNED_BEGINNING) and not line.startswith(TUNED_BEGINNING + TUNED_FORMAT)
        for line in section.file.comments
    )
    initial, most = (settings.get(f"device_memory_{it}_size") for it in ("initial", "max"))
    if is_older and on_cuda and schema is RMM and initial and initial == most:
        settings["device_memory_initial_size"] = 0
    return settings


def match(
    entries: Sequence[SizeEntry],
    pools: Sequence[Candidate],
    knows_operators: bool = True,
    may_change_class: bool = False,
) -> list[list[SizeEntry]]:
    """For each pool the entries that are for it, the closest first.

    The pools are those of one `compose`, so an entry that `tune` wrote goes to only one of them.
    A running app's pool cannot change its class, so there an entry's keys must be that class's.
    """
    keys = [(pool.identity.class_name, pool.identity.name) for pool in pools]
    names = Counter(keys)
    stored = Counter((it.class_name, it.name) for each in entries if (it := each.identity))
    is_unique = [names[key] == stored[key] == 1 for key in keys]
    pairs = [
        (likeness, -number, -place)
        for number, entry in enumerate(entries)
        for place, pool in enumerate(pools)
        if entry.identity and not entry.is_a_filter
        if (likeness := entry.identity.likeness(pool.identity, knows_operators, is_unique[place]))
    ]
    found: list[list[SizeEntry]] = [[] for _ in pools]
    taken = set()
    for _, number, place in sorted(pairs, reverse=True):
        if number not in taken and not found[-place]:
            taken.add(number)
            found[-place].append(entries[-number])
    by_name = {entry.section.name: entry for entry in entries if not entry.identity}
    filters = [entry for entry in entries if entry.is_a_filter]
    filters.sort(key=lambda entry: -len(entry.section.values()[APPLIES_TO]))
    for pool, own in zip(pools, found, strict=True):
        own += [entry for entry in filters if entry.admits(pool.identity)]
        schema = SCHEMAS[pool.identity.class_name]
        named = (by_name[name] for name in _names_of(pool) if name in by_name)
        own += [it for it in named if may_change_class or not it.section.read_as(schema)[1]]
    return found


def _names_of(pool: Candidate) -> list[str]:
    """The names by which an entry finds it. Tuned YAML 1 adds the class to tell two apart."""
    names = [".".join(pool.section)] if pool.section else []
    names.append(pool.identity.name)
    return [each for name in names for each in (f"{name} ({pool.identity.class_name})", name)]


def unmatched_error(entries: Sequence[SizeEntry], pools: Collection[Identity]) -> ConfigError:
    lines = [
        str(section.file.fault(section.entry.line, f"{section.name!r} matches no pool of the app"))
        for section in (entry.section for entry in entries)
    ]
    lines.append("Its pools are:" if pools else "It has made no pool.")
    lines += (f"  {pool}" for pool in dict.fromkeys(map(str, pools)))
    lines.append("Delete that entry, or run `holopool tune` again.")
    return ConfigError("\n".join(lines))
