"""Puts the sizes of `--config` in the place of those that the app gives its pools.

A pool is best recognised by the operators that it is given to, but those are made after it. So a
new pool takes the likeliest entry, in case `compose` allocates from it, and the match is made again
when its fragment is about to run.
"""

from collections.abc import Sequence

from holopool._config.allocator_info import AllocatorInfo
from holopool._config.matching import (
    Candidate,
    SectionPath,
    SizeEntry,
    match,
    read_entries,
    sizes_of,
    unmatched_error,
)
from holopool._config.schemas import Settings, is_size_key
from holopool._errors import ConfigError
from holopool._supervisor.pools import Configurable
from holopool._supervisor.results import Results

# A tuned file repeats these from the app's config, and must not undo a later change to them.
_PLACEMENT = ("dev_id", "storage_type", "backend")


class TunedSizes:
    def __init__(self, path: str) -> None:
        self._entries = read_entries(path)
        self._settled: set[int] = set()
        self._seen: dict[int, AllocatorInfo] = {}  # every pool, even one that cannot be used here

    def entries_in_use(self) -> list[SectionPath]:
        return list({each.path for info in list(self._seen.values()) for each in info.entries})

    def guess(self, pool: Configurable) -> None:
        self._seen[id(pool._info)] = pool._info
        if id(pool._info) not in self._settled:
            _apply(pool, match(self._entries, [_candidate(pool._info)], knows_operators=False)[0])

    def apply_final_match(
        self, fragment: str, pools: Sequence[Configurable], is_first: bool
    ) -> None:
        """`is_first`: this is the fragment's first run in the app's own process.

        By then, each entry that names operators of this fragment must have found its pool.
        """
        matches = match(self._entries, [_candidate(pool._info) for pool in pools])
        for pool, entries in zip(pools, matches, strict=True):
            self._seen[id(pool._info)] = pool._info
            self._settled.add(id(pool._info))
            _apply(pool, entries)
        used = {entry.section.path for entries in matches for entry in entries}
        overdue = [
            entry
            for entry in self._entries
            if (identity := entry.identity) and identity.operators and not identity.made_later
            if is_first and identity.fragment == fragment and entry.section.path not in used
        ]
        if overdue:
            raise unmatched_error(overdue, [pool._info.identity for pool in pools])


def check_that_all_matched(path: str | None, results: Results) -> None:
    """Call it once the app has ended, since until then any of its processes may make the pool."""
    if path is None:
        return
    pools = [pool for process in results.processes for pool in process.pools]
    used = {path for process in results.processes for path in process.config_entries}
    if unmatched := [entry for entry in read_entries(path) if entry.section.path not in used]:
        raise unmatched_error(unmatched, [pool.identity for pool in pools if not pool.library])


def _candidate(info: AllocatorInfo) -> Candidate:
    section = info.section()
    return Candidate(info.identity, section.path if section else None)


def _apply(pool: Configurable, entries: Sequence[SizeEntry]) -> None:
    info = pool._info
    info.entries = tuple(entry.section for entry in entries)
    imposed = _settings_of(info) if entries else {}
    if imposed != info.config_overrides:
        info.config_overrides = imposed
        try:
            pool._apply_settings()
        except ConfigError as error:
            raise info.entries[0].fault(error) from None


def _settings_of(info: AllocatorInfo) -> Settings:
    """The entry's sizes, and those of its other settings that do not just repeat the app's section.

    The app's code may override a setting of its section, and a mere repeat must not undo that.
    """
    section = info.section()
    repeated = section.read_as(info.schema)[0].items() if section else {}.items()
    return {
        key: value
        for key, value in sizes_of(info.entries[0], info.schema, info.heap_config.cuda).items()
        if is_size_key(key) or key == "num_blocks" or (key, value) not in repeated
        if key not in _PLACEMENT
    }
