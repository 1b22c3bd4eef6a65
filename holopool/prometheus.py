"""A collector for `prometheus_client`, which the app registers itself."""

from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from holopool._errors import ConfigError
from holopool._memory.allocator import Allocator
from holopool._report.metrics import pool_metrics
from holopool._supervisor.measure import measure_pool
from holopool._supervisor.pools import RegisteredPool

__all__ = ["PoolCollector"]


class PoolCollector(Collector):
    """Reads the allocators' figures at each scrape, so allocation costs nothing extra."""

    def __init__(self, *allocators: Allocator) -> None:
        self._allocators = list({id(_checked(each)._info): each for each in allocators}.values())

    def add(self, allocator: Allocator) -> None:
        """It replaces an allocator of its name that has ended, or that has the same identity."""
        info = _checked(allocator)._info

        def stays(earlier: Allocator) -> bool:
            is_over = earlier._info.has_ended or earlier._heap.closed
            is_a_copy = earlier._info.identity == info.identity
            return earlier._info.name != info.name or not (is_over or is_a_copy)

        self._allocators = [*filter(stays, self._allocators), allocator]

    def collect(self) -> Iterator[Metric]:
        pools = [RegisteredPool(0, it._info, it._heap, lambda: True) for it in self._allocators]
        yield from pool_metrics([measure_pool(pool, {}, {}, thorough=True) for pool in pools])


def _checked(allocator: Allocator) -> Allocator:
    if not isinstance(allocator, Allocator):
        raise ConfigError("PoolCollector takes allocators from holopool.resources")
    return allocator
