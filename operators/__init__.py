"""Streaming operators that take their buffers from a pool, on their own CUDA streams."""

from holopool._holoscan.installed import require_resources as _require_resources

_require_resources(__name__)

from holopool._naming import claim_public_names as _claim_public_names
from holopool.operators._operator import PooledOperator
from holopool.operators._tick import Tick

__all__ = ["PooledOperator", "Tick"]

_claim_public_names(__name__)
