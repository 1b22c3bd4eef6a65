"""Judges the differences between two runs. docs/ci.md gives the rules."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from holopool._compare.figures import LEAST_GROWTH, Figures, Use
from holopool._compare.matching import renamed_operators
from holopool._compare.results_file import StoredRun, check_comparable
from holopool._errors import ConfigError

Measure = Literal[
    "leak", "failures", "peak", "working_set", "allocations_per_frame", "waits", "taken", "resident"
]
# Whether a request waits depends on timing, so only these shares of the frames are more than noise:
# where there were no waits before, and on top of twice as many as there were.
_NEW_WAITS, _MORE_WAITS, _FEWEST_WAITS = 0.1, 0.25, 3
_ABOUT_AS_MUCH = 1.25


@dataclass(frozen=True)
class Change:
    operator: str | None  # by its current name. None for a total
    measure: Measure
    memory: str | None  # a kind of memory, or for `taken` a place
    baseline: float
    current: float
    is_inherited: bool = False  # it may only follow from growth upstream

    @property
    def is_growth(self) -> bool:
        return self.current > self.baseline


@dataclass(frozen=True)
class Comparison:
    tolerance: float  # as a share
    changes: list[Change]  # the worst first
    renamed: dict[str, str]
    added: dict[str, int]  # by operator, its peak
    removed: dict[str, int]
    notes: list[str]

    @property
    def passes(self) -> bool:
        return not any(change.is_growth for change in self.changes)


def compare(baseline: StoredRun, current: StoredRun, tolerance: float) -> Comparison:
    check_comparable(baseline, current)
    renamed = renamed_operators(baseline, current)
    before, after = Figures(baseline), Figures(current)
    pairs = {it: renamed.get(it, it) for it in before.frames if renamed.get(it, it) in after.frames}
    if not pairs and (before.frames or after.frames):
        raise ConfigError(
            "the runs are not comparable: they have no operator in common. Check that both files "
            "are of the same app, or record a new baseline"
        )
    removed = [it for it in before.frames if it not in pairs]
    added = sorted(after.frames.keys() - set(pairs.values()))
    lengths = [
        after.frames[new] / before.frames[old] for old, new in pairs.items() if before.frames[old]
    ]
    length = statistics.median(lengths) if lengths else 1

    operators = before.frames.keys() | after.frames.keys()
    others = {it: it for it in (*before.holders, *after.holders) if it not in operators}
    judge = _Judge(before, after, tolerance, length)
    changes = [it for old, new in (pairs | others).items() for it in judge.of_a_holder(old, new)]
    ratios = {new: ratio for old, new in pairs.items() if (ratio := judge.growth_of_work(old, new))}
    changes = _with_inherited_growth_marked(changes, ratios, current)
    changes = list(dict.fromkeys(_laid_at_the_keeper(it, current) for it in changes))
    changes += [it for name in added for it in judge.faults(None, name)]
    changes += judge.of_the_totals()
    if any(it.is_growth and (it.is_inherited or it.operator is None) for it in changes):
        changes += [
            Change(name, "peak", memory, 0, use.peak)
            for name in added
            for memory, use in after.uses[name].items()
            if use.working_set
        ]
    return Comparison(
        tolerance,
        sorted(changes, key=_rank),
        renamed,
        {name: _peak_of(after.uses[name]) for name in added},
        {name: _peak_of(before.uses[name]) for name in removed},
        list(_notes(baseline, current, length)),
    )


def _with_inherited_growth_marked(
    changes: list[Change], ratios: Mapping[str, float], run: StoredRun
) -> list[Change]:
    """Larger frames make the operators below them grow, by about as much or by less.

    `ratios` says how many times as much each operator now makes in a tick.
    """
    from_above: dict[str | None, float] = defaultdict(float)
    for operator, ratio in ratios.items():
        below = run.downstream_of(operator)
        for name in below if operator not in below else ():  # or it is in a cycle
            from_above[name] = max(from_above[name], ratio)

    def is_inherited(it: Change) -> bool:
        most = _ABOUT_AS_MUCH * from_above[it.operator] * it.baseline
        return it.measure in ("peak", "working_set") and it.baseline < it.current <= most

    return [replace(it, is_inherited=True) if is_inherited(it) else it for it in changes]


def _laid_at_the_keeper(change: Change, run: StoredRun) -> Change:
    """A bare array counts under its receivers for as long as anyone has it."""
    node = run.graph.get(change.operator or "")
    is_of_a_peak = change.measure == "peak" and change.is_growth
    return (
        replace(change, operator=node.kept_by) if node and node.kept_by and is_of_a_peak else change
    )


def _peak_of(uses: Mapping[str, Use]) -> int:
    return sum(use.peak for use in uses.values())


def _rank(change: Change) -> tuple[object, ...]:
    """An operator's own growth comes before what follows from it."""
    urgency = {"leak": 0, "failures": 1, "allocations_per_frame": 3, "waits": 4}.get(
        change.measure, 2
    )
    amount = abs(change.current - change.baseline)
    return not change.is_growth, change.operator is None, change.is_inherited, urgency, -amount


def _notes(baseline: StoredRun, current: StoredRun, length: float) -> Iterator[str]:
    if not 1 / 2 <= length <= 2:
        yield (
            f"The current run has {length:.2g} times the baseline's frames. A shorter run can hide "
            "a leak or a late peak, so run both for as long."
        )
    if baseline.setup.device != current.setup.device:
        yield "The two runs were on different models of GPU."


@dataclass(frozen=True)
class _Judge:
    before: Figures
    after: Figures
    tolerance: float
    length: float  # of the current run, over that of the baseline

    def _differs(self, before: float, after: float, noise: float = 0) -> bool:
        less, more = sorted((before, after))
        return more > less * (1 + self.tolerance) + noise

    def _bytes_differ(self, before: int, after: int, noise: int = 0) -> bool:
        return self._differs(before, after, noise) and max(before, after) > LEAST_GROWTH

    def _peaks_differ(self, before: Use, after: Use) -> bool:
        """The noise is that of the smaller run, since it says how high that one may have gone."""
        smaller, larger = sorted((before, after), key=lambda use: use.peak)
        noise = smaller.noise if smaller.peak else larger.noise * (not larger.working_set)
        return self._bytes_differ(before.peak, after.peak, noise)

    def growth_of_work(self, old: str, new: str) -> float:
        """How many times as much it makes in a tick, or 0 if that has not grown."""
        before, after = (
            sum(use.working_set for use in uses.values())
            for uses in (self.before.uses[old], self.after.uses[new])
        )
        return after / before if 0 < before < after and self._bytes_differ(before, after) else 0

    def of_a_holder(self, old: str, new: str) -> Iterator[Change]:
        yield from self.faults(old, new)
        yield from self._memory(new, self.before.uses[old], self.after.uses[new])
        yield from self._allocations(
            new,
            (self.before.allocations[old], self.before.frames_of(old)),
            (self.after.allocations[new], self.after.frames_of(new)),
        )

    def of_the_totals(self) -> Iterator[Change]:
        runs = self.before, self.after
        in_total = self._memory(None, self.before.use_in_total(), self.after.use_in_total())
        yield from (replace(change, is_inherited=False) for change in in_total)
        counts = [(sum(it.allocations.values()), it.frames_of("")) for it in runs]
        yield from self._allocations(None, *counts)
        waits = [(sum(it.faults["wait"].values()), it.frames_of("")) for it in runs]
        yield from self._waits(None, *waits)
        taken_before, taken_after = self.before.taken(), self.after.taken()
        for place in sorted(taken_before.keys() | taken_after.keys()):
            before, after = taken_before.get(place, Use()), taken_after.get(place, Use())
            if self._peaks_differ(before, after):
                yield Change(None, "taken", place, before.peak, after.peak)
        before, after = self.before.resident(), self.after.resident()
        if self._peaks_differ(before, after):
            yield Change(None, "resident", None, before.peak, after.peak)

    def faults(self, old: str | None, new: str) -> Iterator[Change]:
        """With no `old`, the operator is a new one."""

        def counts(check: str) -> tuple[int, int]:
            earlier = 0 if old is None else self.before.faults[check].get(old, 0)
            return earlier, self.after.faults[check].get(new, 0)

        leaked, leaks = map(bool, counts("leak"))
        if leaked != leaks:
            yield Change(new, "leak", None, int(leaked), int(leaks))
        failed, fails = counts("failure")
        if bool(failed) != bool(fails):
            yield Change(new, "failures", None, failed, fails)
        waited, waits = counts("wait")
        frames = self.before.frames_of(old or ""), self.after.frames_of(new)
        yield from self._waits(new, (waited, frames[0]), (waits, frames[1]))

    def _memory(
        self, name: str | None, earlier: Mapping[str, Use], later: Mapping[str, Use]
    ) -> Iterator[Change]:
        for memory in sorted(earlier.keys() | later.keys()):
            before, after = earlier.get(memory, Use()), later.get(memory, Use())
            makes_more = after.working_set > before.working_set
            work_differs = self._bytes_differ(before.working_set, after.working_set)
            peak_differs = self._peaks_differ(before, after)
            if peak_differs:
                receives_more = after.received > before.received * (1 + self.tolerance)
                is_inherited = receives_more and not (work_differs and makes_more)
                yield Change(name, "peak", memory, before.peak, after.peak, is_inherited)
            work_ratio = after.working_set / max(1, before.working_set)
            peak_ratio = after.peak / max(1, before.peak)
            says_as_much = 1 / _ABOUT_AS_MUCH <= work_ratio / (peak_ratio or 1) <= _ABOUT_AS_MUCH
            says_the_same = (
                peak_differs and makes_more == (after.peak > before.peak) and says_as_much
            )
            if work_differs and not says_the_same:
                yield Change(name, "working_set", memory, before.working_set, after.working_set)

    def _allocations(
        self, name: str | None, earlier: tuple[int, int], later: tuple[int, int]
    ) -> Iterator[Change]:
        """An operator that polls has more ticks in one run, so the count must differ too."""
        before, after = (count / max(1, frames - 1) for count, frames in (earlier, later))
        expected, count = earlier[0] * self.length, later[0]
        agree = (after > before) == (count > expected)
        if agree and self._differs(before, after) and self._differs(expected, count, noise=2):
            yield Change(name, "allocations_per_frame", None, round(before, 3), round(after, 3))

    def _waits(
        self, name: str | None, earlier: tuple[int, int], later: tuple[int, int]
    ) -> Iterator[Change]:
        before, after = (count / max(1, frames) for count, frames in (earlier, later))
        less, more = sorted((before, after))
        noise = less + _MORE_WAITS if less else _NEW_WAITS
        agree = (after > before) == (later[0] > earlier[0])
        if (
            agree
            and self._differs(less, more, noise)
            and max(earlier[0], later[0]) >= _FEWEST_WAITS
        ):
            yield Change(name, "waits", None, earlier[0], later[0])
