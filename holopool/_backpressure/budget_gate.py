"""The gate that `--budget` gives each source. It sets nothing aside, and never fails a run."""

import gc

from holopool._backpressure.admission import Admission, Look
from holopool._backpressure.first_frames import FirstFrames
from holopool._backpressure.gate import SECOND, SHORTEST_PAUSE, Gate
from holopool._supervisor.budget import Budget
from holopool._supervisor.graph import Queues

# With ample room, a source gets this many frames at once. To check each frame would cost a light
# pipeline more than its own work. A check costs more in a larger graph, and so must last longer.
_CREDIT, _CREDIT_FOR_EACH_OPERATOR = 32, 4
_ENDLESS_CREDIT = 2**63
# After this long with nothing moving, the frame goes ahead anyway, and either fits or fails.
_PATIENCE = SECOND // 4


class BudgetGate(Gate):
    """It is polled only when the run's turnstiles have no answer."""

    def __init__(self, budget: Budget, queues: Queues, source: str) -> None:
        super().__init__(budget, None)
        self._pauses, self._queues, self._source = budget.pauses, queues, source
        self.first_frames: FirstFrames | None = None
        self._ticks = 0  # at its last poll
        self._collected_at: int | None = None  # its ticks then

    def leave_run(self) -> None:
        super().leave_run()
        self.first_frames = None

    def retry_time(self, now: int) -> int | None:
        if (ticks := self._queues.traffic.ticks(self._index)) != self._ticks:
            self._ticks, self._latest_refusal = ticks, None
            self.on_tick()
        if not self._admission or not self.first_frames:
            self._queues.turnstiles.give_credit(self._index, _ENDLESS_CREDIT)
            return None
        self._pauses.setdefault(self._source, 0)
        self._collect_garbage_in_a_stall(self._admission)
        with self._admission.lock:
            is_allowed = self.first_frames.allows(self._index, now)
            if is_allowed is None:
                return super().retry_time(now)
        return None if is_allowed else now + SHORTEST_PAUSE

    def _collect_garbage_in_a_stall(self, admission: Admission) -> None:
        """Frames in unreachable cycles may fill the budget, and a request cannot collect them."""
        is_stalled = self._stalled.time >= _patience_of(admission)
        if is_stalled and self._collected_at != self._ticks and gc.isenabled():
            self._collected_at = self._ticks
            gc.collect()

    def _is_open(self, now: int) -> bool:
        admission = self._admission
        assert admission
        look = self._look(admission)
        if self._has_nothing_to_ask(admission, look):
            return True
        if admission.may_take_a_message(self._index, look):
            return True
        patience = _patience_of(admission)
        if self._stalled.time < patience and admission.would_poll_in_vain(self._index, now):
            admission.give_up_turn(self._index)
            return False
        if admission.only_passes_frames_on(self._index, look):
            admission.give_up_turn(self._index)
            return True
        if frames := self._frames_for_every_source(admission, look):
            admission.give_credit(frames, look, now)
            return True
        self._queues.turnstiles.take_back_all_credit()
        if not admission.may_admit(self._index, look, now, self._stalled.time, patience):
            return False
        admission.admit(self._index, look.counts[self._index].ticks, now)
        return True

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        self._pauses[self._source] += is_new

    def _frames_for_every_source(self, admission: Admission, look: Look) -> int:
        """One decision serves all the sources, or its cost would grow with their number squared."""
        if self._latest_refusal is None:
            most = max(_CREDIT, _CREDIT_FOR_EACH_OPERATOR * len(look.counts))
            for frames in (most, _CREDIT):
                if admission.has_room_ahead(frames, look):
                    return frames
        return int(admission.has_room_for_all(look))


def _patience_of(admission: Admission) -> int:
    return max(_PATIENCE, 2 * admission.longest_period)
