"""Allocate and free as a C++ operator calls them, against Holoscan's own allocators."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.measuring import FRAME_BYTES, calls_of, interleaved, row
from holopool import resources
from holopool._holoscan.gxf.components import Context
from simulator import build
from support import apps
from support.gxf import Methods

from holoscan import resources as stock
from holoscan.conditions import CountCondition
from holoscan.core import Operator

DEVICE, SYSTEM = 1, 2
SIZES = {"device_memory_initial_size": "256MB", "device_memory_max_size": "256MB"}
SLOW, SLOW_PAIRS_A_ROUND = "UnboundedAllocator", 50  # a real cudaMalloc can take a millisecond
CASES = {  # the arguments, the storage type and the target
    "StreamOrderedAllocator": (SIZES, DEVICE, 0.75),
    "RMMAllocator": (SIZES, DEVICE, 0.75),
    "UnboundedAllocator": ({}, DEVICE, 0.75),
    "BlockMemoryPool": (
        {"storage_type": SYSTEM, "block_size": FRAME_BYTES, "num_blocks": 4},
        SYSTEM,
        0.75,
    ),
}


def _timing_loop():
    source = Path(__file__).with_suffix(".cpp")
    flags = ("-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC")
    library = build.built_once(
        "gxf_pairs.so", [source], lambda target: build.run(build.CXX, *flags, source, "-o", target)
    )
    loop = ctypes.CDLL(str(library)).time_pairs
    pointer = ctypes.c_void_p
    loop.argtypes = (*[pointer] * 3, ctypes.c_uint64, ctypes.c_int32, pointer, ctypes.c_int)
    return loop


def _contender(loop, component=None, like=None, storage=0):
    endings = ("12allocate_abiEmiPPv", "8free_abiEPv")
    methods = [component and Methods(component, like).address(ending) for ending in endings]

    def contender(count):
        times = np.empty(count, np.int64)
        if loop(component, *methods, FRAME_BYTES, storage, times.ctypes.data, count):
            raise RuntimeError("an allocation or a free failed")
        return times

    return contender


def _on_four_threads(contender):
    def together(count):
        with ThreadPoolExecutor(4) as threads:
            return np.concatenate([*threads.map(contender, [count] * 4)])

    return together


def measure(cuda):
    loop, allocators, times, crowded, calls = _timing_loop(), {}, {}, {}, {}

    class Timer(Operator):  # the stock allocators work only during a run
        def compute(self, *_):
            contenders = {}
            for (name, side), allocator in allocators.items():
                component = Context.of(self.fragment).address_of(allocator.gxf_cid)
                like = Context.of(self.fragment).address_of(allocators[name, stock].gxf_cid)
                contenders[name, side] = _contender(loop, component, like, CASES[name][1])
            calls.update({key: calls_of(cuda, each) for key, each in contenders.items()})
            slow = {key: contenders.pop(key) for key in list(contenders) if key[0] == SLOW}
            times.update(interleaved(contenders, _contender(loop)))
            on_threads = {key: _on_four_threads(each) for key, each in contenders.items()}
            crowded.update(interleaved(on_threads, _contender(loop), 5000, rounds=10))
            times.update(interleaved(slow, _contender(loop), SLOW_PAIRS_A_ROUND))

    def compose(app):
        for name, (arguments, _, _) in CASES.items():
            for side in (resources, stock):
                allocators[name, side] = getattr(side, name)(
                    app, name=f"{side.__name__}.{name}", **arguments
                )
        app.add_operator(Timer(app, CountCondition(app, 1), *allocators.values()))

    apps.run(compose)
    for name, (_, storage, most) in CASES.items():
        title = f"C++ pair, {'device' if storage == DEVICE else 'system'} memory"
        peer, sides = f"stock {name}", ((name, resources), (name, stock))
        yield row(title, peer, "ns", *map(times.get, sides), most, calls=[*map(calls.get, sides)])
        if sides[0] in crowded:
            yield row(f"{title}, four threads", peer, "ns", *map(crowded.get, sides))
