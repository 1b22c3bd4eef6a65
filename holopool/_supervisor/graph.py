"""A pipeline as plain data. Each adapter builds this from its own version of Holoscan.

Operators are referred to by their index in `Graph.nodes`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo


@dataclass(frozen=True)
class OperatorTraits:
    """What the engine may rely on. native/engine/pipeline/pipeline.h explains each field."""

    watched: bool = True
    known: bool = False
    needs_blocking: bool = False
    forwards: bool = True
    in_python: bool = False
    borrows_streams: bool = False
    sends_early: bool = False
    first_write: _core.FirstWrite = _core.FirstWrite.unknown


@dataclass(frozen=True)
class Link:
    """From one output to one receiver. native/engine/sanitizer/flows.h explains the fields."""

    receiver: int  # its label
    overlap: int
    is_lossy: bool


@dataclass(frozen=True)
class Output:
    name: str
    transmitter: int  # the address of GXF's object for it
    links: Sequence[Link]


@dataclass(frozen=True)
class OperatorNode:
    name: str
    label: int  # the number that its memory is counted under
    next: Sequence[int]  # the operators that it sends to
    traits: OperatorTraits = field(default_factory=OperatorTraits)
    wrapper: int = 0  # the address of its GXFWrapper, if we see its ticks through one
    python_object: Any = None  # None for a C++ operator, and on Holoscan 5
    pools: Sequence[AllocatorInfo] = ()  # those that Python can find on it
    conditions: Sequence[object] = ()  # back-pressure's gates, from its BufferAvailableConditions
    is_source: bool = False  # it can send with no message to prompt it, and take a condition
    period: int = 0  # the nanoseconds that PeriodicConditions leave between its ticks
    queue_room: int = 0  # how many of its messages can be queued for a receiver
    outputs: Sequence[Output] = ()  # only under the sanitizer
    class_name: str = ""

    @property
    def has_counted_queues(self) -> bool:
        """Whether `Queues.traffic` counts its ticks and messages."""
        return bool(self.wrapper)


@dataclass(frozen=True)
class InputQueue:
    number: int  # among its operator's inputs
    senders: list[tuple[int, int]]  # each is an operator, and the number of its output
    needs: int  # the messages that must be there before its operator can tick
    lossy: bool  # whether messages that were sent may be dropped on the way


@dataclass(frozen=True)
class Queues:
    """What back-pressure needs in order to forecast ticks. Each list is by operator."""

    inputs: Sequence[Sequence[InputQueue]]
    needs_in_all: Sequence[int]  # the messages that it needs over all its inputs, to tick
    most_ticks: Sequence[float]  # from its CountCondition, or infinite
    longest_period: int  # of any PeriodicCondition, in nanoseconds
    traffic: _core.Traffic  # live counts of ticks and messages
    turnstiles: _core.Turnstiles  # which answer for the added conditions while they can


class Condition(Protocol):
    """What a scheduler asks before each tick. Times are in nanoseconds."""

    def retry_time(self, now: int) -> int | None:
        """None if the operator may tick. Otherwise, when to ask again."""

    def on_tick(self) -> None:
        """Not called where the graph has `queues`, which count the ticks."""


@dataclass(frozen=True)
class Graph:
    fragment: str  # its name, which is empty for a whole application
    nodes: Sequence[OperatorNode]
    is_watched: bool = True  # whether we will see its ticks
    is_threaded: bool = False  # whether its scheduler has threads of its own
    # Whether sources cannot be paused, and tick again before their receivers when the app is late.
    sources_run_ahead: bool = False
    has_data_loggers: bool = False  # which may keep messages, on threads of their own
    queues: Queues | None = None  # only if the run is watched, and something may pace it
    add_condition: Callable[[int, Condition], None] | None = None  # to an operator, for this run
    # Where queues cannot be counted: the operators that a gate has let through. The adapter takes
    # each out as its tick ends.
    ticking: set[int] | None = None
    # The classes of fragments and operators. A search for what one operator keeps stops at these.
    framework_types: tuple[type, ...] = ()
    tensor_types: tuple[type, ...] = ()  # what its ports deliver

    def downstream_of(self, *operators: int) -> set[int]:
        reached: set[int] = set()
        unvisited = list(operators)
        while unvisited:
            new = set(self.nodes[unvisited.pop()].next) - reached
            reached |= new
            unvisited += new
        return reached

    def edges(self) -> dict[str, list[str]]:
        """By name, the operators that each sends to."""
        return {node.name: [self.nodes[index].name for index in node.next] for node in self.nodes}
