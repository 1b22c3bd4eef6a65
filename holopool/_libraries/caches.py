"""Says which other library has idle memory on a device that is full.

We never free such a cache ourselves, since a captured graph may still use it.
"""

import sys
from collections.abc import Iterator

from holopool._config.sizes import MB, format_size
from holopool._libraries.cupy.counting import own_figure
from holopool._libraries.torch.statistics import idle_bytes_on
from holopool._supervisor.supervisor import supervisor


def describe_idle_caches(device: int, request: int) -> Iterator[str]:
    worth_saying, options = min(request, MB), supervisor.options
    cupy = sys.modules.get("cupy")
    is_imported = hasattr(cupy, "get_default_memory_pool")
    if is_imported and (idle := own_figure(cupy, "free_bytes", device)) >= worth_saying:
        share = (
            "Run the app under `holopool run --budget SIZE`, where CuPy shares memory with the "
            f"pools, and `holopool tune {options.arguments}` gives the size. Or call"
        )
        yield (
            f"CuPy's cache holds {format_size(idle)} there that no array uses. "
            f"{'Call' if options.budget else share} "
            "`cupy.get_default_memory_pool().free_all_blocks()` before this request."
        )
    if (idle := idle_bytes_on(device)) >= worth_saying:
        yield (
            f"PyTorch's cache holds {format_size(idle)} there that no tensor uses. Call "
            "`torch.cuda.empty_cache()` before this request."
        )
