"""BufferAvailableCondition: Holoscan's side of the gate in holopool/_backpressure/."""

from collections.abc import Sequence
from typing import Any

from holopool._backpressure.reserving_gate import ReservingGate
from holopool._config import parameters
from holopool._config.sizes import parse_size
from holopool._errors import ConfigError
from holopool._memory.allocator import Allocator
from holopool._memory.arguments import MemoryLike, Size
from holopool.resources._resource import check_parent

from holoscan.core import Condition, SchedulingStatusType


class BufferAvailableCondition(Condition):
    """Ready once `size` is set aside for this operator. Give a list for several buffers a tick.

    If the memory has not come after `timeout` seconds in which the stages below did no work, the
    run fails with an OutOfMemoryError.
    """

    def __init__(
        self,
        fragment: Any,
        pool: Allocator,
        size: Size | Sequence[Size],
        timeout: float = 5.0,
        name: str = "buffer_available_condition",
        *,
        memory: MemoryLike = None,
    ) -> None:
        check_parent("BufferAvailableCondition", fragment, name)
        try:
            if not isinstance(pool, Allocator):
                raise ConfigError("pool must be an allocator from holopool.resources")
            given: Any = size if isinstance(size, list | tuple) else [size]
            sizes = [size for size in map(parse_size, given) if size]
            seconds = parameters.read_parameter("timeout", timeout, {"timeout": parameters.seconds})
            kind = pool._kind(memory)
        except ConfigError as error:
            raise ConfigError(f"BufferAvailableCondition {name!r}: {error}") from None
        self._gate = ReservingGate(name, pool._info, pool._heap, kind, sizes, seconds)
        pool._note_awaited(sizes)
        super().__init__(fragment, name=name)

    def update_state(self, timestamp: int) -> None:
        pass

    def check(self, timestamp: int) -> tuple[Any, int | None]:
        if (retry_time := self._gate.retry_time(timestamp)) is None:
            return SchedulingStatusType.READY, timestamp
        return SchedulingStatusType.WAIT_TIME, retry_time

    def on_execute(self, timestamp: int) -> None:
        self._gate.on_tick()
