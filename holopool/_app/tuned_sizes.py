"""Puts the sizes of `--config` in the place of those that the app gives its pools."""

from collections.abc import Sequence

from holopool._config.entries import Candidate, Entry, match, read_entries, unmatched_error
from holopool._config.schemas import Settings, is_size_key
from holopool._errors import ConfigError
from holopool._memory.allocator import Allocator
from holopool._memory.info import AllocatorInfo
from holopool._report.results import ProcessResult

# A tuned file repeats these from the app's config, and must not undo a later change to them.
_PLACEMENT = ("dev_id", "storage_type", "backend")


class TunedSizes:
    """A new pool takes the likeliest entry, in case `compose` uses it. Its operators decide."""

    def __init__(self, path: str) -> None:
        self._entries = read_entries(path)
        self._settled: set[int] = set()

    def guess(self, pool: Allocator) -> None:
        if id(pool._info) not in self._settled:
            _apply(pool, match(self._entries, [_candidate(pool._info)], knows_operators=False)[0])

    def settle(self, fragment: str, pools: Sequence[Allocator], is_first: bool) -> None:
        """`is_first`: it is the fragment's first `compose`, in the app's own process."""
        matches = match(self._entries, [_candidate(pool._info) for pool in pools])
        for pool, entries in zip(pools, matches, strict=True):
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


def check_that_all_matched(path: str | None, results: Sequence[ProcessResult]) -> None:
    """Once the app has ended, since any of its processes may yet make the pool."""
    if path is None or any(result.had_a_bad_config for result in results):
        return
    pools = [info for result in results for info, _ in result.pools]
    used = {section.path for info in pools for section in info.entries}
    if unmatched := [entry for entry in read_entries(path) if entry.section.path not in used]:
        raise unmatched_error(unmatched, [info.identity for info in pools if not info.library])


def _candidate(info: AllocatorInfo) -> Candidate:
    section = info.section()
    return Candidate(info.identity, section.path if section else None)


def _apply(pool: Allocator, entries: Sequence[Entry]) -> None:
    info = pool._info
    info.entries = tuple(entry.section for entry in entries)
    imposed = _settings_of(info) if entries else {}
    if imposed != info.imposed:
        info.imposed = imposed
        try:
            pool._reconfigure({}, even_in_use=True)
        except ConfigError as error:
            raise info.entries[0].fault(error) from None


def _settings_of(info: AllocatorInfo) -> Settings:
    """What only repeats the app's section leaves the code's own choice alone, sizes apart."""
    section = info.section()
    repeated = section.read_as(info.schema)[0].items() if section else {}.items()
    return {
        key: value
        for key, value in info.entries[0].read_as(info.schema)[0].items()
        if is_size_key(key) or key == "num_blocks" or (key, value) not in repeated
        if key not in _PLACEMENT
    }
