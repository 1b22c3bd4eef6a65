"""Works out the *demand* of some ticks: every buffer that they will ask for.

An operator's buffers are those that its gate declares, or that it has been seen to need in one
tick. For an operator that has not ticked yet, they are a guess.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from holopool import _core
from holopool._backpressure.forecast import Situation
from holopool._supervisor.graph import OperatorNode

# A stage that has not run yet may need anything. Until a source has sent this many frames, we
# assume that it needs as many frames, or where no frame's size is known, more than any pool has.
FRAMES_FOR_AN_UNSEEN_STAGE = 16
MORE_THAN_ANY_POOL = 2**56

# An operator that has a gate, and the sizes that the gate declares, if it knows them.
GateSizes = tuple[int, Sequence[int] | None]
Needs = Mapping[int, Sequence[int]]  # by operator, its buffers for one tick, largest first


class Room(Protocol):
    """The memory that frames are admitted to."""

    def has_room_for(self, sizes: Sequence[int]) -> bool: ...

    def tick_needs(self) -> dict[int, list[int]]:
        """By label, the buffers that each operator has had in one tick."""


@dataclass(frozen=True)
class PoolRoom:
    """One kind of one pool's memory. The shares of an allocator give equal rooms."""

    pool: int
    kind: _core.Kind
    heap: _core.Heap = field(compare=False)

    def has_room_for(self, sizes: Sequence[int]) -> bool:
        return self.heap.has_room_for(self.kind, sizes)

    def tick_needs(self) -> dict[int, list[int]]:
        return self.heap.tick_needs(self.kind)


class Demand:
    def __init__(self, nodes: Sequence[OperatorNode], asked: Sequence[GateSizes]) -> None:
        self._nodes = nodes
        self.knows_no_sizes = asked[0][1] is None
        self.declared: dict[int, list[int]] = defaultdict(list)
        for index, sizes in asked:
            self.declared[index] = sorted([*self.declared[index], *(sizes or ())], reverse=True)
        self._frame = max(max(sizes, default=0) for sizes in self.declared.values())

    def known_needs(self, room: Room) -> Needs:
        seen, needs = room.tick_needs(), {}
        for index, node in enumerate(self._nodes):
            needs[index] = sizes = seen.get(node.label, [])
            if declared := self.declared.get(index):
                needs[index] = list(map(max, itertools.zip_longest(sizes, declared, fillvalue=0)))
        return needs

    def guesses(self, known: Needs, situation: Situation, among: Collection[int]) -> Needs:
        """The needs of those operators that have not ticked, and declare nothing."""
        counts = situation.counts
        unseen = [it for it in among if not counts[it].ticks and not self.declared.get(it)]
        if not unseen:
            return {}
        is_early = max(map(situation.frames_of, situation.sources)) < FRAMES_FOR_AN_UNSEEN_STAGE
        frame = self._frame
        if self.knows_no_sizes:
            if is_early:  # so each source's first frame goes alone
                return dict.fromkeys(unseen, (MORE_THAN_ANY_POOL,))
            frame = max(itertools.chain([0], *known.values()))
        frames = FRAMES_FOR_AN_UNSEEN_STAGE if is_early else 1
        return dict.fromkeys(unseen, [frame] * frames)

    def of_ticks(
        self, needs: Needs, ticks: Mapping[int, int], admitted: Mapping[int, int]
    ) -> list[int]:
        """No free is assumed, since a stage may keep its buffers."""
        demand = []
        for index, sizes in needs.items():
            count = ticks.get(index, 1)  # an operator that we do not pace may tick at any time
            if admitted.get(index):  # its declared buffers are set aside already
                count -= 1
                declared = itertools.chain(self.declared[index], itertools.repeat(0))
                demand += [size for size, has in zip(sizes, declared, strict=False) if size > has]
            demand += [*sizes] * count
        return demand
