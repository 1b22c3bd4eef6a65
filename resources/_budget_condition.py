"""Under a budget each source gets this condition, which pauses it while the budget is full."""

from typing import Any

from holopool._memory.budget import Budget
from holopool.resources._admission import Admission, Gate
from holopool.resources._refusals import SECOND, Refusals, Standstill
from holopool.resources._scheduler import tolerate_pauses

from holoscan.core import Condition, Operator, SchedulingStatusType

_NAME = "holopool_budget"
_CREDIT = 32  # frames. Asking for each would cost a light pipeline more than its own work
_PATIENCE = SECOND // 4  # with nothing moving. Then the frame goes ahead, and fits or fails


def pace_sources(fragment: Any, budget: Budget) -> None:
    graph = fragment.graph
    for operator in graph.get_root_nodes():
        is_native = operator.operator_type == Operator.OperatorType.NATIVE
        if is_native and graph.get_next_nodes(operator) and _NAME not in operator.conditions:
            condition = BudgetCondition(fragment, budget, operator.name)
            # The operator keeps only the C++ half alive.
            vars(fragment).setdefault("_holopool_conditions", []).append(condition)
            operator.add_arg(condition)


class BudgetCondition(Condition):
    def __init__(self, fragment: Any, budget: Budget, source: str) -> None:
        self._gate, self._pauses, self._source = Gate(budget, None), budget.pauses, source
        self._stalled, self._refusals = Standstill(), Refusals()
        super().__init__(fragment, name=_NAME)

    def initialize(self) -> None:
        tolerate_pauses(self.fragment)

    def update_state(self, timestamp: int) -> None:
        pass

    def check(self, timestamp: int) -> tuple[Any, int | None]:
        if (admission := self._gate.admission) and not admission.credit.get(self._gate.place):
            self._pauses.setdefault(self._source, 0)
            with admission.lock:
                is_admitted = self._seek(admission, timestamp)
            if not is_admitted:
                self._pauses[self._source] += self._refusals.latest is None
                self._stalled.time += self._refusals.add(timestamp)
                return SchedulingStatusType.WAIT_TIME, self._refusals.retry_time(timestamp)
        self._refusals.latest = None
        return SchedulingStatusType.READY, timestamp

    def on_execute(self, timestamp: int) -> None:
        self._stalled.time = 0
        if (admission := self._gate.admission) and (left := admission.credit.get(self._gate.place)):
            admission.credit[self._gate.place] = left - 1

    def _seek(self, admission: Admission, time: int) -> bool:
        now, place = admission.look(), self._gate.place
        self._stalled.note(now.progress(admission.reach))
        if now.figures[place].ticking or admission.needs_nothing(place, now):
            return True
        if self._refusals.latest is None and admission.has_room_ahead(_CREDIT, now):
            admission.credit[place] = _CREDIT
            return True
        admission.credit.clear()
        patience = max(_PATIENCE, 2 * admission.longest_period)
        if not admission.lets_go(place, now, time, self._stalled.time, patience):
            return False
        admission.admit(place, now, time)
        return True
