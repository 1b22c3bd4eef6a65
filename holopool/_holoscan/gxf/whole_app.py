"""What the adapter adds for an unedited app, under `run`, `tune` or `install`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from holopool import _core
from holopool._cudart import loaded_path
from holopool._holoscan.gxf.components import Context
from holopool._libraries.torch.statistics import torch_meter
from holopool._memory.library_pools import library_pools
from holopool._supervisor import patches
from holopool._supervisor.supervisor import supervisor

from holoscan import resources as stock
from holoscan.core import Operator

_POOLING_CLASSES = ("BlockMemoryPool", "RMMAllocator", "StreamOrderedAllocator")


def take_over(replacements: Iterable[type]) -> None:
    """Put each of our allocator classes in the place of the stock class of its name."""
    for kind in replacements:
        patches.ALLOCATOR_CLASSES.replace(stock, kind.__name__, kind)
    patches.COMPUTE_MEASUREMENT.wrap(Operator, "__init__", _construct_measured)


def serve_run(context: Context) -> None:
    _serve_operators_own_allocators(library_pools.heap("C++"))
    if supervisor.options.guarantees:
        _note_stock_pools(context)


@functools.cache  # a forked child has a new heap
def _serve_operators_own_allocators(heap: _core.Heap) -> None:
    _core.serve_own_allocators(loaded_path("libgxf_std.so") or "", heap)


def _note_stock_pools(context: Context) -> None:
    """One that C++ made, or that came from a class which was imported before we replaced it."""
    for kind in _POOLING_CLASSES:
        for component, name in context.components_of_type(f"nvidia::gxf::{kind}").items():
            if not _core.is_our_component(context.address_of(component)):
                supervisor.note_coverage_gap(
                    f"the {kind} {name!r} is Holoscan's own, so its memory was not seen. Make it "
                    "in Python, from holoscan.resources, and import that after holopool.install()"
                )


def _construct_measured(
    call: Callable[..., None], operator: Any, /, *arguments: Any, **options: Any
) -> None:
    """C++ takes hold of `compute` as the operator is made, so the app never sees our wrapper."""
    if "compute" in vars(operator) or not (measured := torch_meter.measured(operator)):
        return call(operator, *arguments, **options)
    operator.compute = measured
    try:
        call(operator, *arguments, **options)
    finally:
        del operator.compute
