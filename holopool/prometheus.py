"""A collector for `prometheus_client`, which the app registers itself."""

from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from holopool._config.identity import labels_of
from holopool._errors import ConfigError
from holopool._memory.allocator import Allocator
from holopool._report.metrics import pool_metrics

__all__ = ["PoolCollector"]


class PoolCollector(Collector):
    """Reads the allocators' figures at each scrape, so allocation costs nothing extra."""

    def __init__(self, *allocators: Allocator) -> None:
        self._allocators = list({id(_checked(each)._info): each for each in allocators}.values())

    def add(self, allocator: Allocator) -> None:
        """It takes the place of one of its name that has ended, or that it is a new copy of."""
        info = _checked(allocator)._info

        def stays(earlier: Allocator) -> bool:
            is_over = earlier._info.has_ended or earlier._heap.closed
            is_a_copy = earlier._info.identity == info.identity
            return earlier._info.name != info.name or not (is_over or is_a_copy)

        self._allocators = [*filter(stays, self._allocators), allocator]

    def collect(self) -> Iterator[Metric]:
        pools = [(each._info, each._heap.snapshot()) for each in self._allocators]
        labels = labels_of([info.identity for info, _ in pools])
        yield from pool_metrics(
            (label, info.identity_in(snapshot), info, snapshot)
            for label, (info, snapshot) in zip(labels, pools, strict=True)
        )


def _checked(allocator: Allocator) -> Allocator:
    if not isinstance(allocator, Allocator):
        raise ConfigError("PoolCollector takes allocators from holopool.resources")
    return allocator
