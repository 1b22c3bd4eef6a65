"""MemoryManager as a Holoscan resource."""

import logging
from typing import Any

from holopool._config.schemas import MANAGER
from holopool._memory.pool import Pool
from holopool.resources._resource import PooledResource, check_parent, plain_values

from holoscan import resources as stock
from holoscan.core import Fragment


class _NoApp(Fragment):
    """Holoscan's constructors need a fragment, even for a resource that no app will run."""


class MemoryManager(PooledResource, Pool, stock.StreamOrderedAllocator):  # type: ignore[misc]
    """Every kind of memory in one allocator. With no fragment, it works in a plain script.

    docs/configuration.md lists its parameters.
    """

    _replaces_a_stock_class = False
    _schema = MANAGER
    _stock = stock.StreamOrderedAllocator
    name = stock.StreamOrderedAllocator.name

    def __init__(
        self,
        fragment: Any = None,
        *,
        name: str = "memory_manager",
        logger: logging.Logger | None = None,
        **parameters: Any,
    ) -> None:
        self._no_app = _NoApp() if fragment is None else None
        parent = self._no_app if fragment is None else fragment
        check_parent(MANAGER.name, parent, name)
        self._open(name, plain_values(parameters), logger)
        self._attach_to_gxf(parent, name)
        self._identify_in_fragment(parent)

    def _attach_to_gxf(self, parent: Any, name: str) -> None:
        if self._no_app is None:
            super()._attach_to_gxf(parent, name)
        else:
            self._stock.__init__(self, parent, name=name)
