"""Pooled, stream-ordered memory allocators for NVIDIA Holoscan.

Import this package before `holoscan`: it makes the CUDA runtime loadable. `Pool` needs no
Holoscan, and the allocators for Holoscan 3 and 4 are in `holopool.resources`.
"""

import os as _os

import wrapt as _wrapt

from holopool import _cudart
from holopool._app.install import install
from holopool._app.options import VARIABLE as _UNDER_RUN
from holopool._app.runs import watch_runs as _watch_runs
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
from holopool._memory.ties import watch_libraries as _watch_libraries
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
    "Pool",
    "Stats",
    "install",
    "parse_size",
    "record_stream",
]

_cudart.load()
_claim_public_names(__name__)
_watch_libraries()
_wrapt.register_post_import_hook(_watch_runs, "holoscan")
if _UNDER_RUN in _os.environ:
    from holopool._app.caretaker import take_care_if_asked as _take_care_if_asked

    _take_care_if_asked()
