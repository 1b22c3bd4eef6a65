"""What the supervisor keeps of each pool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo


class Configurable(Protocol):
    """An allocator, as far as `--config` is concerned."""

    _info: AllocatorInfo

    def _apply_settings(self) -> None:
        """Work out the heap's config again, after a change to `_info`."""


@dataclass(frozen=True)
class RegisteredPool:
    number: int  # from 1, in this process's results and trace
    info: AllocatorInfo
    # A heap here is an observer, which does not keep the memory from going back.
    heap: _core.Heap | _core.CountedMemory
    is_alive: Callable[[], object]  # false once the app has dropped the allocator
