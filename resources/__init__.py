"""Every name of `holoscan.resources`, with holopool's allocators in place of four, and two more."""

from holopool._holoscan.installed import require_resources as _require_resources

_require_resources(__name__)

# First, since under `holopool run` this import itself loads the modules below.
import holoscan.resources as _stock  # isort: skip
from holoscan.resources import *  # noqa: F403  # isort: skip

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
__all__ += [name for name in _stock.__all__ if name not in __all__]
