"""The gate that `--budget` gives each source. It sets nothing aside, and never fails a run."""

from holopool._backpressure.admission import Admission, Look
from holopool._backpressure.gate import SECOND, Gate
from holopool._supervisor.budget import Budget

# With ample room, a source gets this many frames at once. To check each frame would cost a light
# pipeline more than its own work.
_CREDIT = 32
# After this long with nothing moving, the frame goes ahead anyway, and either fits or fails.
_PATIENCE = SECOND // 4


class BudgetGate(Gate):
    def __init__(self, budget: Budget, source: str) -> None:
        super().__init__(budget, None)
        self._pauses, self._source = budget.pauses, source
        self._ticks = 0

    def _is_open(self, now: int) -> bool:
        if not (admission := self._admission):
            return True
        self._pauses.setdefault(self._source, 0)
        if self._ticks < admission.credit.get(self._index, 0):
            return True
        with admission.lock:
            return self._seek_admission(admission, now)

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        self._pauses[self._source] += is_new

    def on_tick(self) -> None:
        super().on_tick()
        self._ticks += 1

    def _seek_admission(self, admission: Admission, now: int) -> bool:
        look = self._look(admission)
        if self._has_nothing_to_ask(admission, look):
            return True
        if admission.may_take_a_message(self._index, look):
            return True
        patience = max(_PATIENCE, 2 * admission.longest_period)
        if self._stalled.time < patience and admission.would_poll_in_vain(self._index, now):
            admission.give_up_turn(self._index)
            return False
        if admission.only_passes_frames_on(self._index, look):
            admission.give_up_turn(self._index)
            return True
        if frames := self._frames_for_every_source(admission, look):
            admission.give_credit(frames, look, now)
            return True
        admission.credit.clear()
        if not admission.may_admit(self._index, look, now, self._stalled.time, patience):
            return False
        admission.admit(self._index, look, now)
        return True

    def _frames_for_every_source(self, admission: Admission, look: Look) -> int:
        """One decision serves all the sources, or its cost would grow with their number squared."""
        if self._latest_refusal is None and admission.has_room_ahead(_CREDIT, look):
            return _CREDIT
        return int(admission.has_room_for_all(look))
