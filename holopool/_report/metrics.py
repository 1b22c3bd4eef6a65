"""Pools' figures as Prometheus metrics, and a server for those of a running app."""

import re
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from holopool._config.identity import display_names_of
from holopool._config.sizes import shown
from holopool._errors import ConfigError
from holopool._supervisor.results import PoolResult, Results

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
_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]:|(?P<host>[\w.-]+):)?(?P<port>[0-9]{1,5})")


def pool_metrics(pools: Sequence[PoolResult]) -> list[Metric]:
    labels = ["pool", "memory"]
    families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
    for field, text in _GAUGES.items():
        families[field] = GaugeMetricFamily(f"holopool_{field}_bytes", text, labels=labels)
    for field, text in _COUNTERS.items():
        families[field] = CounterMetricFamily(f"holopool_{field}", text, labels=labels)
    held = GaugeMetricFamily(
        "holopool_held_bytes", "Memory in use, by holder", labels=[*labels, "holder"]
    )
    about = GaugeMetricFamily(
        "holopool_pool_info",
        "Which pool a label stands for",
        labels=["pool", "class", "name", "made_at", "operators"],
    )

    # Not `pool.display_name`, which would change when operators first draw on a pool.
    for label, pool in zip(display_names_of([each.identity for each in pools]), pools, strict=True):
        identity = pool.shown_as
        names = identity.class_name, identity.name, identity.made_at, ", ".join(identity.operators)
        about.add_metric([label, *names], 1)
        for memory, stats in pool.stats_by_memory.items():
            for field, family in families.items():
                if (value := getattr(stats, field)) is not None:
                    family.add_metric([label, memory], value)
            for holder, figures in stats.holders.items():
                held.add_metric([label, memory, holder], figures.in_use)
    return [*families.values(), held, about]


class _AppCollector(Collector):
    """Reads what the app's processes have sent, so a scrape never touches their locks."""

    def __init__(self, read_results: Callable[[], Results]) -> None:
        self._read_results = read_results

    def collect(self) -> Iterator[Metric]:
        results = self._read_results()
        yield from pool_metrics(results.pools)
        totals = GaugeMetricFamily(
            "holopool_peak_total_bytes",
            "The parts of the most memory that the app has had in one place",
            labels=["place", "part"],
        )
        for total in results.totals:
            for part, size in total.parts.items():
                totals.add_metric([total.place, part], size)
        yield totals
        budgets = [(str(pid), budget) for pid, budget in results.budgets.items()]
        for field in ("limit", "in_use", "reserved") if budgets else ():
            text = f"{_GAUGES[field]}, over all the pools of a budget"
            family = GaugeMetricFamily(f"holopool_budget_{field}_bytes", text, labels=["process"])
            for pid, budget in budgets:
                family.add_metric([pid], getattr(budget.stats, field))
            yield family
        pauses = CounterMetricFamily(
            "holopool_budget_pauses", "Frames that waited for room", labels=["process", "source"]
        )
        for pid, budget in budgets:
            for source, count in budget.pauses.items():
                pauses.add_metric([pid, source], count)
        yield from [pauses] if budgets else []


def serve_metrics(where: object, read_results: Callable[[], Results]) -> Callable[[], None]:
    """`where` is a port, or ADDRESS:PORT. Returns a function that ends the server."""
    parts = _ADDRESS.fullmatch(str(where).strip())
    if not parts or not 0 < int(parts["port"]) < 2**16:
        raise ConfigError(
            f"metrics-port is {shown(where)}; write a port from 1 to 65535, such as 9400, or an "
            "address and a port, such as 0.0.0.0:9400"
        )
    address, port = parts["v6"] or parts["host"] or "127.0.0.1", int(parts["port"])
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_AppCollector(read_results))
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"cannot serve metrics on {address}, port {port}: {error}; choose another"
        ) from None

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop
