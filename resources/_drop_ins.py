"""The four stock allocators' names and arguments, on holopool's engine.

Each also takes, by keyword: release_threshold, release_delay, dev_id, backend, on_exhausted,
wait_timeout and unknown_readers. docs/configuration.md explains them.
"""

from typing import Any, ClassVar

from holopool._config import schemas
from holopool._core import Kind
from holopool.resources._resource import DEFAULT, PooledResource

from holoscan import resources as stock


class StreamOrderedAllocator(PooledResource, stock.StreamOrderedAllocator):
    """Device memory from a private CUDA memory pool, or system memory where there is no GPU."""

    _schema = schemas.STREAM_ORDERED
    _stock = stock.StreamOrderedAllocator

    def __init__(
        self,
        fragment: Any,
        device_memory_initial_size: str = DEFAULT,
        device_memory_max_size: str = DEFAULT,
        release_threshold: str = DEFAULT,
        dev_id: int = DEFAULT,
        name: str = "stream_ordered_allocator",
        **parameters: Any,
    ) -> None:
        parameters.update(
            device_memory_initial_size=device_memory_initial_size,
            device_memory_max_size=device_memory_max_size,
            release_threshold=release_threshold,
            dev_id=dev_id,
        )
        self._create(fragment, name, parameters)


class RMMAllocator(PooledResource, stock.RMMAllocator):
    """A device pool and a pinned pool. It takes RMMAllocator's place, and does not use RMM."""

    _schema = schemas.RMM
    _stock = stock.RMMAllocator

    def __init__(
        self,
        fragment: Any,
        device_memory_initial_size: str = DEFAULT,
        device_memory_max_size: str = DEFAULT,
        host_memory_initial_size: str = DEFAULT,
        host_memory_max_size: str = DEFAULT,
        dev_id: int = DEFAULT,
        name: str = "rmm_pool",
        **parameters: Any,
    ) -> None:
        parameters.update(
            device_memory_initial_size=device_memory_initial_size,
            device_memory_max_size=device_memory_max_size,
            host_memory_initial_size=host_memory_initial_size,
            host_memory_max_size=host_memory_max_size,
            dev_id=dev_id,
        )
        self._create(fragment, name, parameters)


class BlockMemoryPool(PooledResource, stock.BlockMemoryPool):
    """A fixed number of equal blocks, all reserved at the start."""

    _schema = schemas.BLOCK
    _stock = stock.BlockMemoryPool
    _stock_arguments: ClassVar = {
        "storage_type": Kind.system.value,
        "block_size": 1,
        "num_blocks": 1,
    }

    def __init__(
        self,
        fragment: Any,
        storage_type: Any = DEFAULT,
        block_size: int | str = DEFAULT,
        num_blocks: int = DEFAULT,
        dev_id: int = DEFAULT,
        name: str = "block_memory_pool",
        **parameters: Any,
    ) -> None:
        parameters.update(
            storage_type=storage_type, block_size=block_size, num_blocks=num_blocks, dev_id=dev_id
        )
        self._create(fragment, name, parameters)


class UnboundedAllocator(PooledResource, stock.UnboundedAllocator):
    """Every kind of memory, with no cap. As the stock class does, it frees by cudaFree."""

    _schema = schemas.UNBOUNDED
    _stock = stock.UnboundedAllocator

    def __init__(self, fragment: Any, name: str = "unbounded_allocator", **parameters: Any) -> None:
        self._create(fragment, name, parameters)


REPLACEMENTS = (BlockMemoryPool, RMMAllocator, StreamOrderedAllocator, UnboundedAllocator)
