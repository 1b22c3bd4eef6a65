"""A pool's fences and waits for the whole device, and the operators that caused them."""

from collections import Counter
from collections.abc import Iterable

from holopool._config.allocator_info import AllocatorInfo
from holopool._snapshot import Snapshot
from holopool._supervisor.results import BarrierCause, Barriers


def barriers_of(info: AllocatorInfo, snapshot: Snapshot) -> Barriers:
    def by_name(counts_by_label: Iterable[dict[int, int]]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for each in counts_by_label:
            counts.update({info.name_of(label): count for label, count in each.items()})
        return counts

    subheaps, no_name = snapshot["subheaps"], info.name_of(0)
    unknown = by_name(each["unknown_for"] for each in subheaps)
    unseen = by_name(each["unseen_for"] for each in subheaps)
    waits = by_name(each["device_waits_for"] for each in subheaps)
    hiding = sorted({info.name_of(label) for each in subheaps for label in each["hide_streams"]})
    causes = []
    if unknown and snapshot["fences"]:
        causes.append(BarrierCause("unknown", _most_first(unknown), hiding))
    if unseen and snapshot["fences"] and not info.library:
        operators = [name for name in _most_first(unseen) if name != no_name]
        causes.append(BarrierCause("unseen", operators, [], is_outside_ticks=no_name in unseen))
    is_sync = info.settings["unknown_readers"] == "sync" and not info.is_counted
    if is_sync and waits.keys() - {no_name}:
        causes.append(BarrierCause("sync", _most_first(waits), hiding))
    return Barriers(
        snapshot["fences"],
        sum(each["device_waits"] for each in subheaps),
        dict((unknown + unseen).most_common()),
        dict(waits.most_common()),
        causes,
    )


def _most_first(counts: Counter[str]) -> list[str]:
    return [name for name, _ in counts.most_common()]
