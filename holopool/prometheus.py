"""An optional collector for `prometheus_client`, which the app registers itself."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from holopool._errors import ConfigError
from holopool._memory.allocator import Allocator
from holopool._stats import stats_of

__all__ = ["PoolCollector"]

_GAUGES = {
    "in_use": "Memory that is handed out",
    "peak_in_use": "The most that was handed out at once",
    "pending": "Memory that is freed, with GPU work still queued on it",
    "reserved": "Memory taken from CUDA or the OS",
    "peak_reserved": "The most that was reserved at once",
    "limit": "The cap on reserved memory",
}
_COUNTERS = {
    "allocations": "Requests that were served",
    "frees": "Buffers that were given back",
    "failures": "Requests that did not fit",
    "waits": "Requests that had to wait",
    "system_calls": "Times that memory was taken from or given back to CUDA or the OS",
}


class PoolCollector(Collector):
    """Reads the allocators' figures at each scrape, so allocation costs nothing extra."""

    def __init__(self, *allocators: Allocator) -> None:
        self._allocators: dict[str, Allocator] = {}
        for allocator in allocators:
            self.add(allocator)

    def add(self, allocator: Allocator) -> None:
        """It takes the place of an earlier allocator of the same name, as after a second run."""
        if not isinstance(allocator, Allocator):
            raise ConfigError("PoolCollector takes allocators from holopool.resources")
        self._allocators = self._allocators | {allocator._info.name: allocator}

    def collect(self) -> Iterator[Metric]:
        labels = ["pool", "memory"]
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
        for field, text in _GAUGES.items():
            families[field] = GaugeMetricFamily(f"holopool_{field}_bytes", text, labels=labels)
        for field, text in _COUNTERS.items():
            families[field] = CounterMetricFamily(f"holopool_{field}", text, labels=labels)
        held = GaugeMetricFamily(
            "holopool_held_bytes", "Memory in use, by holder", labels=[*labels, "holder"]
        )

        for name, allocator in self._allocators.items():
            snapshot = allocator._heap.snapshot()
            for pool in allocator._info.heap_config.pools:
                stats = stats_of(snapshot, pool.kind)
                for field, family in families.items():
                    if (value := getattr(stats, field)) is not None:
                        family.add_metric([name, pool.kind.name], value)
                for holder, figures in stats.holders.items():
                    held.add_metric([name, pool.kind.name, holder], figures.in_use)
        yield from families.values()
        yield held
