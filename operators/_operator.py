"""The base class, which sets up each tick and tidies up after it."""

from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

from holopool import _core
from holopool._errors import ConfigError
from holopool._holders import holder_number
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._libraries.cupy.routes import CupyRoute
from holopool._memory.allocator import Allocator
from holopool.operators._outgoing import Receivers
from holopool.operators._tick import Tick
from holopool.resources import UnboundedAllocator
from holopool.resources._resource import fragment_of

from holoscan.core import Operator
from holoscan.resources import CudaStreamPool


class _Plan(NamedTuple):
    """What every tick needs to know. CuPy's route is its heap and its smallest request."""

    allocator: Allocator
    scope: _core.OperatorScope
    has_streams: bool
    cupy: tuple[_core.Heap, int] | None

    @classmethod
    def of(cls, allocator: Allocator, name: str) -> "_Plan":
        heap, smallest = allocator._heap, allocator._smallest_for_a_library()
        # Pinned memory that stands in for system memory is too scarce for temporaries.
        kinds = {pool.kind.name for pool in allocator._info.heap_config.subheaps}
        for_numpy = heap if "system" in kinds else None
        scope = _core.OperatorScope(holder_number(name), for_numpy, smallest)
        for_cupy = (heap, smallest) if "device" in kinds else None
        return cls(allocator, scope, allocator.backend == "cuda", for_cupy)


class PooledOperator(Operator):
    """Write `setup` as usual, and `process` in place of `compute`.

    During `process` the operator's stream is CuPy's current stream, new CuPy and NumPy arrays come
    from the allocator where it serves their kind of memory, and all is counted under its name.
    Operators that are given no allocator share a pool with no cap.
    """

    _names_its_requests = True  # for BufferAvailableCondition

    def __init__(
        self, fragment: Any, *args: Any, allocator: Allocator | None = None, **kwargs: Any
    ) -> None:
        if allocator is None:
            given = [arg for arg in args if isinstance(arg, Allocator)]
            allocator = given[0] if given else _default_allocator(fragment)
        if not isinstance(allocator, Allocator):
            raise ConfigError("a PooledOperator's allocator must come from holopool.resources")
        self.allocator = allocator
        self.dropped_frames = 0
        self.__plan: _Plan | None = None
        self.__receivers: dict[str, Receivers] = {}
        self.__device = allocator.dev_id  # it may follow the thread, and the stream cannot
        has_streams = any(isinstance(arg, CudaStreamPool) for arg in (*args, *kwargs.values()))
        if self.__device and not has_streams:  # Holoscan's default streams are on device 0
            name = f"{kwargs.get('name', 'operator')}_streams"
            args = (*args, CudaStreamPool(fragment, dev_id=self.__device, name=name))
        super().__init__(fragment, *args, **kwargs)

    def process(self, tick: Tick) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define process(self, tick)")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        if (plan := self.__plan) is None or plan.allocator is not self.allocator:
            plan = self.__plan = _Plan.of(self.allocator, self.name)
        if plan.has_streams:
            self._process_on_a_stream(op_input, op_output, context, plan)
        else:
            plan.scope.run(self.process, Tick(self, None, op_input, op_output, context, 0))

    def _process_on_a_stream(
        self, op_input: Any, op_output: Any, context: Any, plan: _Plan
    ) -> None:
        stream: int | None = context.allocate_cuda_stream("holopool")
        if stream is None:
            raise ConfigError(
                f"{self.name!r} got no CUDA stream; raise its CudaStreamPool's max_size"
            )
        tick = Tick(self, stream, op_input, op_output, context, self.__device)
        device = _core.CurrentDevice(self.__device)
        try:
            if not (cupy := _cupy_with_a_device()):
                return plan.scope.run(self.process, tick)
            route = CupyRoute(*plan.cupy, serves_every_task=True) if plan.cupy else nullcontext()
            with (
                cupy.cuda.Device(self.__device),
                cupy.cuda.ExternalStream(stream, self.__device),
                route,
            ):
                plan.scope.run(self.process, tick)
        finally:
            device.leave()
            # Holoscan's streams end with the run, and a frame may outlive it.
            _core.forget_stream(stream)

    def _receivers_of(self, port: str) -> Receivers:
        if port not in self.__receivers:
            self.__receivers[port] = Receivers.of(self, port)
        return self.__receivers[port]


def _default_allocator(parent: Any) -> Allocator:
    """One for each fragment, with no cap."""
    fragment = fragment_of(parent)
    pools = FragmentPools.of(fragment)
    if pools.default_pool is None:
        pools.default_pool = UnboundedAllocator(
            fragment, name="default_pool", unknown_readers="fence"
        )
    return pools.default_pool


@cache
def _cupy_with_a_device() -> Any:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):  # buffers, copies and fills work without it
        return None
    return cupy
