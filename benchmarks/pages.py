"""What huge pages, and touching memory as it is reserved, do for a large host frame."""

import ctypes
from collections import defaultdict
from time import perf_counter

import numpy as np

from benchmarks.measuring import row
from holopool import Pool

SHAPE, ROUNDS, WARM_FRAMES = (2160, 3840, 3), 15, 5
PR_SET_THP_DISABLE = 41
# Whether the process may have huge pages, and the initial size, which is touched.
WAYS = {"touched": (True, "192MB"), "untouched": (True, "0B"), "small pages": (False, "0B")}


def _frame_times(has_huge_pages, initial):
    """Milliseconds to fill one frame and double it into another."""
    assert not ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, int(not has_huge_pages), 0, 0, 0)
    pool, times = Pool(backend="host", system_memory_initial_size=initial, max_memory="1GB"), []
    pool.empty(1)  # which starts it
    for _ in range(1 + WARM_FRAMES):
        started = perf_counter()
        source, result = (pool.empty(SHAPE, "float32").array() for _ in range(2))
        source.fill(1)
        np.multiply(source, 2, out=result)
        del source, result
        times.append(1e3 * (perf_counter() - started))
    pool.close()
    return times


def measure(_):
    first, warm = defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        for name, way in WAYS.items():
            times = _frame_times(*way)
            first[name] += times[:1]
            warm[name] += times[1:]
    for title, times in {"First 4K frame": first, "Warm 4K frame": warm}.items():
        sides = times["untouched"], times["small pages"]
        yield row(f"{title}, huge pages", "small pages", "ms", *sides)
    sides = first["touched"], first["untouched"]
    yield row("First 4K frame, touched beforehand", "untouched", "ms", *sides)
