"""A pool's fences and waits for the whole device: who caused them, and how to be rid of them."""

from collections import Counter
from dataclasses import dataclass

from holopool._memory.info import AllocatorInfo
from holopool._stats import Snapshot

_REMEDY = (
    " If its readers pass no stream by its handle alone, {}"
    "try `holopool run --unknown-readers pipeline`."
)


@dataclass(frozen=True)
class Barriers:
    fences: int
    device_waits: int
    # By operator, the frees that needed one.
    fenced_for: dict[str, int]
    device_waits_for: dict[str, int]
    advice: list[str]


def barriers_of(info: AllocatorInfo, snapshot: Snapshot) -> Barriers:
    def by_name(field: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for pool in snapshot["subheaps"]:
            for label, count in pool[field].items():
                counts[info.name_of(label)] += count
        return counts

    unknown, unseen, waits = map(by_name, ("unknown_for", "unseen_for", "device_waits_for"))
    remedy = _REMEDY.format("" if info.library else "write `unknown_readers: pipeline` for it, or ")
    hiding = {
        info.name_of(label) for pool in snapshot["subheaps"] for label in pool["hide_streams"]
    }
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
        outside = unseen.keys() & {info.name_of(0)}
        reasons = ["some buffers were asked for outside a tick, or the tick watch is off"] * len(
            outside
        )
        if operators := Counter({name: unseen[name] for name in unseen.keys() - outside}):
            reasons.append(f"it cannot follow a buffer through {_listed(operators)}")
        advice.append(
            f"It fences all blocking streams, since {' and '.join(reasons)}. If every reader's "
            "stream is declared with `holopool.record_stream`, write `unknown_readers: trust`."
        )
    if info.settings["unknown_readers"] == "sync" and waits.keys() - {info.name_of(0)}:
        advice.append(f"It waits for the device to free the buffers of {_listed(waits)}.{remedy}")
    return Barriers(
        snapshot["fences"],
        sum(pool["device_waits"] for pool in snapshot["subheaps"]),
        dict((unknown + unseen).most_common()),
        dict(waits.most_common()),
        advice,
    )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(repr(name) for name, _ in counts.most_common())
