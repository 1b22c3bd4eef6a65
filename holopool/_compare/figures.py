"""What one run had, by operator and in total, and how far another run of it may differ by chance.

An operator's peak counts its frames that wait in queues. Where threads or timers decide how full
those get, the peak may differ by as many frames as the queues have room for. That amount is its
*noise*. Its *working set*, what it makes within one tick, has no noise.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from holopool._compare.results_file import Row, StoredRun
from holopool._config.sizes import KB, MB

# Arrays under 1 KB are not counted, so one that only just reaches that seems to come from nothing.
LEAST_GROWTH = 2 * KB
# An estimate is a difference in the device's free memory, which moves in pages of 2 MB.
_NOISE_OF_AN_ESTIMATE = 4 * MB
# How much a pool may take for one more buffer: a slab for small ones, or a step of a CUDA pool.
_STEP_ON_THE_HOST, _STEP_ON_A_DEVICE = MB, 32 * MB
_NOISE_OF_RESIDENT_MEMORY = 32 * MB
# CuPy frees its pinned staging buffers once the GPU has copied them, which may be frames later.
_FRAMES_OF_STAGING = 4


@dataclass(frozen=True)
class Use:
    """Of one kind of memory, over all pools and libraries."""

    peak: int = 0
    noise: int = 0
    working_set: int = 0
    received: int = 0  # in one frame

    def __add__(self, other: "Use") -> "Use":
        return Use(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


class Figures:
    """A *holder* is an operator, or a name that memory counts under outside any operator."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.frames = {name: node.frames for name, node in run.graph.items()}
        self._timing_varies = not run.graph or any(it.timing_varies for it in run.graph.values())
        self._makers = {row.operator for row in run.operators if row.later_allocations}
        self._in_flight = {name: self._most_in_flight(name) for name in run.graph}
        self._arriving: dict[str, int] = defaultdict(int)
        for name, node in run.graph.items():
            for receiver in node.receivers:
                self._arriving[receiver] = max(self._arriving[receiver], self._in_flight[name])

        self.uses: dict[str, dict[str, Use]] = defaultdict(dict)  # by holder and kind of memory
        self.allocations: dict[str, int] = defaultdict(int)  # by holder, after its first frame
        for row in run.operators:
            # With several threads, an estimate may go under no name in one run. The total has it.
            if row.estimated and self._timing_varies:
                continue
            uses = self.uses[row.operator]
            uses[row.memory] = uses.get(row.memory, Use()) + self._use_in(row)
            self.allocations[row.operator] += 0 if row.estimated else row.later_allocations
        self.faults = {
            check: {fault.operator: fault.count for fault in run.checks.get(check, ())}
            for check in ("leak", "failure", "wait")
        }
        self.holders = [*self.frames, *self.uses, *(it for by in self.faults.values() for it in by)]

    def frames_of(self, holder: str) -> int:
        return self.frames.get(holder) or max(self.frames.values(), default=0)

    def use_in_total(self) -> dict[str, Use]:
        """By kind of memory. A frame counts under each of its holders, but here only once."""
        total: dict[str, Use] = defaultdict(Use)
        for row in self._run.operators:
            overlap = row.working_set * self._timing_varies  # with other operators' ticks
            total[row.memory] += self._use_in(row) + Use(noise=overlap)
        for memory, peak in self._run.peak_by_memory.items():
            total[memory] = replace(total[memory], peak=peak)
        return total

    def taken(self) -> dict[str, Use]:
        """By device, and for the host, what pools and libraries took from CUDA or the OS."""
        in_total, taken = self.use_in_total(), {}
        for name, place in self._run.totals.items():
            is_the_host = name == "host"
            kinds = ("system", "pinned") if is_the_host else ("device", "managed")
            use = sum((in_total[kind] for kind in kinds), Use())
            # Freed buffers also wait for the GPU, for a time that differs on any scheduler.
            waiting = sum(in_total[kind].working_set for kind in kinds if kind != "system")
            step = (_STEP_ON_THE_HOST if is_the_host else _STEP_ON_A_DEVICE) * self._timing_varies
            taken[name] = Use(place.total - place.rest, 2 * (use.noise + waiting) + step)
        return taken

    def resident(self) -> Use:
        """It shows the arrays that are under no operator. A device's rest has other processes'."""
        if (host := self._run.totals.get("host")) is None:
            return Use()
        noise = sum(use.noise for use in self.taken().values())
        return Use(host.total, noise + _NOISE_OF_RESIDENT_MEMORY)

    def _use_in(self, row: Row) -> Use:
        if row.estimated:
            return Use(row.peak_in_use, _NOISE_OF_AN_ESTIMATE)
        if (row.source, row.memory) == ("CuPy", "pinned"):
            noise = _FRAMES_OF_STAGING * row.made_in_a_frame + self._noise_in(row)
            return Use(row.peak_in_use, noise, received=row.received_in_a_frame)
        return Use(row.peak_in_use, self._noise_in(row), row.working_set, row.received_in_a_frame)

    def _noise_in(self, row: Row) -> int:
        if not self._timing_varies:
            return 0
        if row.operator not in self._in_flight:
            frames = max(self._in_flight.values(), default=0)
            return max(row.peak_in_use, row.made_in_a_frame * frames)
        own = self._in_flight[row.operator]
        passing = max(own, self._arriving[row.operator])
        return row.made_in_a_frame * own + row.received_in_a_frame * passing

    def _most_in_flight(self, operator: str) -> int:
        """How many of its frames can be on their way. A receiver that makes none passes them on."""
        graph, frames, level, seen = self._run.graph, 0, {operator}, {operator}
        while level:
            frames += 1 + max(graph[it].queue_room for it in level)  # with one that is being read
            receivers = {it for sender in level for it in graph[sender].receivers if it in graph}
            level = {it for it in receivers - self._makers - seen if graph[it].receivers}
            seen |= level
        return frames
