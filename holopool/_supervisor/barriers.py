"""A pool's fences and waits for the whole device: who caused them, and how to be rid of them."""

from collections import Counter
from collections.abc import Iterable

from holopool._config.allocator_info import AllocatorInfo
from holopool._snapshot import Snapshot
from holopool._supervisor.results import Barriers

_REMEDY = (
    " If its readers pass no stream by its handle alone, {}"
    "try `holopool run --unknown-readers pipeline`."
)


def barriers_of(info: AllocatorInfo, snapshot: Snapshot) -> Barriers:
    def by_name(counts_by_label: Iterable[dict[int, int]]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for each in counts_by_label:
            counts.update({info.name_of(label): count for label, count in each.items()})
        return counts

    subheaps = snapshot["subheaps"]
    unknown = by_name(each["unknown_for"] for each in subheaps)
    unseen = by_name(each["unseen_for"] for each in subheaps)
    waits = by_name(each["device_waits_for"] for each in subheaps)
    remedy = _REMEDY.format("" if info.library else "write `unknown_readers: pipeline` for it, or ")
    hiding = {info.name_of(label) for each in subheaps for label in each["hide_streams"]}
    if hiding:
        names = ", ".join(map(repr, sorted(hiding)))
        remedy = f" Keep that setting: any other could miss a stream of {names}."
    advice = []
    if unknown and snapshot["fences"]:
        advice.append(
            f"It fences all blocking streams, since {_listed(unknown)} may read on a private "
            f"stream.{remedy}"
        )
    if unseen and snapshot["fences"] and not info.library:
        reasons = []
        if info.name_of(0) in unseen:
            reasons.append("some buffers were asked for outside a tick, or the tick watch is off")
        if operators := Counter({name: unseen[name] for name in unseen.keys() - {info.name_of(0)}}):
            reasons.append(f"it cannot follow a buffer through {_listed(operators)}")
        advice.append(
            f"It fences all blocking streams, since {' and '.join(reasons)}. If every reader's "
            "stream is declared with `holopool.record_stream`, write `unknown_readers: trust`."
        )
    if info.settings["unknown_readers"] == "sync" and waits.keys() - {info.name_of(0)}:
        advice.append(f"It waits for the device to free the buffers of {_listed(waits)}.{remedy}")
    return Barriers(
        snapshot["fences"],
        sum(each["device_waits"] for each in subheaps),
        dict((unknown + unseen).most_common()),
        dict(waits.most_common()),
        advice,
    )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(repr(name) for name, _ in counts.most_common())
