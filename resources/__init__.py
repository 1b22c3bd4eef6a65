"""Holoscan allocators and conditions. Four take the place of the stock classes of their names."""

# First, since under `holopool run` this import itself loads the modules below.
import holoscan as _holoscan  # noqa: F401  # isort: skip

from holopool._naming import claim_public_names as _claim_public_names
from holopool.resources._condition import BufferAvailableCondition
from holopool.resources._drop_ins import (
    BlockMemoryPool,
    RMMAllocator,
    StreamOrderedAllocator,
    UnboundedAllocator,
)
from holopool.resources._memory_manager import MemoryManager

__all__ = [
    "BlockMemoryPool",
    "BufferAvailableCondition",
    "MemoryManager",
    "RMMAllocator",
    "StreamOrderedAllocator",
    "UnboundedAllocator",
]

_claim_public_names(__name__)
