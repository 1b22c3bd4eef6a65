"""The gate that `--budget` gives each source. It sets nothing aside, and never fails a run."""

from holopool._backpressure.admission import Admission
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

    def _is_open(self, now: int) -> bool:
        if not (admission := self._admission) or admission.credit.get(self._index):
            return True
        self._pauses.setdefault(self._source, 0)
        with admission.lock:
            return self._seek_admission(admission, now)

    def _stayed_closed(self, waited: int, is_new: bool) -> None:
        self._pauses[self._source] += is_new

    def on_tick(self) -> None:
        super().on_tick()
        if (admission := self._admission) and (left := admission.credit.get(self._index)):
            admission.credit[self._index] = left - 1

    def _seek_admission(self, admission: Admission, now: int) -> bool:
        situation = self._look(admission)
        if self._has_nothing_to_ask(admission, situation):
            return True
        if admission.may_take_a_message(self._index, situation):
            return True
        patience = max(_PATIENCE, 2 * admission.longest_period)
        if self._stalled.time < patience and admission.would_poll_in_vain(self._index, now):
            admission.give_up_turn(self._index)
            return False
        if admission.only_passes_frames_on(self._index, situation):
            admission.give_up_turn(self._index)
            return True
        if self._latest_refusal is None and admission.has_room_ahead(_CREDIT, situation):
            admission.credit[self._index] = _CREDIT
            return True
        admission.credit.clear()
        if not admission.may_admit(self._index, situation, now, self._stalled.time, patience):
            return False
        admission.admit(self._index, situation, now)
        return True
