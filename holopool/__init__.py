"""Pooled, stream-ordered memory allocators for NVIDIA Holoscan.

Import this package before `holoscan`: it makes the CUDA runtime loadable. The allocators are in
`holopool.resources`.
"""

from holopool import _cudart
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
from holopool._naming import claim_public_names as _claim_public_names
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
    "Stats",
    "parse_size",
    "record_stream",
]

_cudart.load()
_claim_public_names(__name__)
