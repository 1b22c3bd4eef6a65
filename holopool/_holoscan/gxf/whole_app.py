"""What the adapter adds for an unedited Python app, under `run`, `tune` or `install`."""

from collections.abc import Callable, Iterable
from typing import Any

from holopool._libraries.torch.statistics import torch_meter
from holopool._supervisor import patches

from holoscan import resources as stock
from holoscan.core import Operator


def take_over(replacements: Iterable[type]) -> None:
    """Put each of our allocator classes in the place of the stock class of its name."""
    for kind in replacements:
        patches.ALLOCATOR_CLASSES.replace(stock, kind.__name__, kind)
    patches.COMPUTE_MEASUREMENT.wrap(Operator, "__init__", _construct_measured)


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
