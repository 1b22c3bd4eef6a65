"""Finds which operator of the current run each of the baseline's has become.

One that kept its name is the same. Of the others, two are taken for a renamed one if they have the
same class and neighbours, or one of those and the very same memory.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable

from holopool._compare.results_file import StoredRun


class _Traits:
    """What may identify each operator of one run, apart from its name."""

    def __init__(self, run: StoredRun, kept_names: Collection[str]) -> None:
        self._run, self._kept_names = run, kept_names
        self._senders: dict[str, list[str]] = defaultdict(list)
        for name, node in run.graph.items():
            for receiver in node.receivers:
                self._senders[receiver].append(name)
        self._memory: dict[str, list[Hashable]] = defaultdict(list)
        for row in run.operators:
            self._memory[row.operator].append(
                (row.memory, row.working_set, row.received_in_a_frame)
            )

    def class_name(self, name: str) -> Hashable:
        return self._run.graph[name].class_name

    def neighbours(self, name: str) -> Hashable:
        """A neighbour whose own name has changed is known only to be there."""
        sides = self._senders[name], self._run.graph[name].receivers
        return tuple(tuple(sorted(it * (it in self._kept_names) for it in side)) for side in sides)

    def memory(self, name: str) -> Hashable:
        return frozenset(self._memory[name])


_Trait = Callable[[_Traits, str], Hashable]
# The surest first.
_EVIDENCE: list[tuple[_Trait, ...]] = [
    (_Traits.class_name, _Traits.neighbours, _Traits.memory),
    (_Traits.class_name, _Traits.neighbours),
    (_Traits.neighbours, _Traits.memory),
    (_Traits.class_name, _Traits.memory),
]


def renamed_operators(baseline: StoredRun, current: StoredRun) -> dict[str, str]:
    """By the baseline's name, the new one. Operators that look alike are paired in their order."""
    kept_names = baseline.graph.keys() & current.graph.keys()
    before, after = _Traits(baseline, kept_names), _Traits(current, kept_names)
    renamed: dict[str, str] = {}
    for traits in _EVIDENCE:
        taken, candidates = kept_names | set(renamed.values()), defaultdict(list)
        for name in (it for it in current.graph if it not in taken):
            candidates[tuple(trait(after, name) for trait in traits)].append(name)
        for name in (it for it in baseline.graph if it not in kept_names and it not in renamed):
            if alike := candidates[tuple(trait(before, name) for trait in traits)]:
                renamed[name] = alike.pop(0)
    return renamed
