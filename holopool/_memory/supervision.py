"""Lets the commands that run an app see, and adjust, every allocator and run that it has."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from holopool import _core
from holopool._config.heap_config import HeapConfig
from holopool._memory.budget import Budget

if TYPE_CHECKING:
    from holopool._memory.allocator import Allocator


class Run(Protocol):
    @property
    def is_running(self) -> bool: ...

    def ticks(self) -> list[int]:
        """How often each operator has computed."""


class Supervisor(Protocol):
    overrides: Mapping[str, object]  # settings that win over the app's own
    arguments: str  # what `python` was given, to start the app
    budget: Budget | None  # from the first pool on

    def adjust(self, config: HeapConfig, keeps_limits: bool) -> HeapConfig: ...

    def configured(self, allocator: "Allocator") -> None:
        """Called for a new allocator, and again whenever its parameters change."""

    def composed(self, fragment: str, allocators: Sequence["Allocator"]) -> None:
        """By now their identities say which operators they were given to."""

    def watching(self, fragment: str, graph: Mapping[str, list[str]], watch: Run) -> None:
        """The graph has each operator's name, in the watch's order, and those that it sends to."""

    def heap_for_cpp(self) -> _core.Heap: ...

    def run_begins(self) -> None: ...

    def run_ends(self) -> None: ...

    def measured(self, operator: Any) -> Callable[..., object] | None:
        """What to call in place of a Python operator's `compute`, if anything."""


current: Supervisor | None = None
