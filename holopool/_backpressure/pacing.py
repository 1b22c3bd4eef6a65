"""Sets up back-pressure for each run: a gate for each source under a budget, and the admissions."""

from collections import defaultdict

from holopool._backpressure.admission import Admission
from holopool._backpressure.budget_gate import BudgetGate
from holopool._backpressure.demand import Room
from holopool._backpressure.feedback import without_feedback
from holopool._backpressure.first_frames import FirstFrames
from holopool._backpressure.gate import Gate
from holopool._backpressure.tick_gate import TickGate, Turns
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor


class BackPressure(Subscriber):
    def __init__(self) -> None:
        self._gates: dict[Run, list[Gate]] = {}

    def run_began(self, run: Run) -> None:
        graph = run.graph
        if graph.ticking is not None:
            return _pace_every_operator(run, graph.ticking)
        by_room: dict[Room, list[tuple[int, Gate]]] = defaultdict(list)
        for index, node in enumerate(graph.nodes):
            gates = [each for each in node.conditions if isinstance(each, Gate)]
            if supervisor.budget and node.is_source and graph.queues and graph.add_condition:
                gates.append(BudgetGate(supervisor.budget, graph.queues, node.name))
                graph.add_condition(index, gates[-1])
            for gate in gates:
                by_room[gate.room].append((index, gate))

        self._gates[run] = [gate for gates in by_room.values() for _, gate in gates]
        for room, placed in by_room.items():
            asking = [(index, gate.sizes) for index, gate in placed if gate.sizes != []]
            flow = without_feedback(graph) if room is supervisor.budget else graph
            admission = Admission.if_possible(flow, room, asking)
            if admission and graph.queues and room is supervisor.budget:
                first_frames = FirstFrames(admission, graph.queues)
                for gate in (each for _, each in placed if isinstance(each, BudgetGate)):
                    gate.first_frames = first_frames
            for index, gate in placed:
                gate.join_run(graph, index, admission if gate.sizes != [] else None)

    def run_ended(self, run: Run) -> None:
        for gate in self._gates.pop(run, ()):
            gate.leave_run()


def _pace_every_operator(run: Run, ticking: set[int]) -> None:
    if supervisor.options.budget and run.graph.add_condition:
        turns, budget = Turns(ticking, run.pipeline.ticks), supervisor.make_budget()
        for index in range(len(run.graph.nodes)):
            run.graph.add_condition(index, TickGate(budget, run.graph, index, turns))
