"""Pooled, stream-ordered memory allocators for NVIDIA Holoscan.

Import this package before `holoscan`: it makes the CUDA runtime loadable. `Pool` needs no
Holoscan, and the allocators for Holoscan 3 and 4 are in `holopool.resources`.
"""

from holopool._config.sizes import parse_size
from holopool._errors import (
    CaptureError,
    ClosedError,
    ConfigError,
    CudaError,
    InvalidBufferError,
    OutOfMemoryError,
)
from holopool._memory.buffer import Buffer, record_stream
from holopool._memory.pool import Pool
from holopool._naming import claim_public_names as _claim_public_names
from holopool._startup.install import install
from holopool._startup.own_results import results
from holopool._startup.wiring import wire_up as _wire_up
from holopool._stats import Compaction, HolderStats, MemoryInfo, Stats

__all__ = [
    "Buffer",
    "CaptureError",
    "ClosedError",
    "Compaction",
    "ConfigError",
    "CudaError",
    "HolderStats",
    "InvalidBufferError",
    "MemoryInfo",
    "OutOfMemoryError",
    "Pool",
    "Stats",
    "install",
    "parse_size",
    "record_stream",
    "results",
]

_claim_public_names(__name__)
_wire_up()
