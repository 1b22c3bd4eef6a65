"""Lets the commands that run an app see, and adjust, every allocator and run that it has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from holopool import _core
from holopool._config.heap_config import HeapConfig
from holopool._memory.info import AllocatorInfo


class Supervisor(Protocol):
    overrides: Mapping[str, object]  # settings that win over the app's own

    def adjust(self, config: HeapConfig) -> HeapConfig: ...

    def configured(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        """Called for a new allocator, and again whenever its parameters change."""

    def watching(self, operators: Sequence[str], watch: _core.Watch) -> None: ...

    def heap_for_cpp(self) -> _core.Heap: ...

    def run_begins(self) -> None: ...

    def run_ends(self) -> None: ...

    def measured(self, operator: Any) -> Callable[..., object] | None:
        """What to call in place of a Python operator's `compute`, if anything."""


current: Supervisor | None = None
