"""Lets the commands that run an app see, and adjust, every allocator that it makes."""

from collections.abc import Mapping
from typing import Protocol

from holopool import _core
from holopool._config.heap_config import HeapConfig
from holopool._memory.info import AllocatorInfo


class Supervisor(Protocol):
    overrides: Mapping[str, object]  # settings that win over the app's own

    def adjust(self, config: HeapConfig) -> HeapConfig: ...

    def configured(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        """Called for a new allocator, and again whenever its parameters change."""


current: Supervisor | None = None
