"""Makes allocators: the real resources where Holoscan is installed, else the engine's classes."""

import gc
import importlib.util
import threading
import time
from contextlib import suppress

import numpy as np

from holopool import OutOfMemoryError
from holopool._config.schemas import SCHEMAS
from holopool._memory.allocator import Allocator
from holopool._memory.pool import Pool
from simulator import OUT_OF_MEMORY

KB, MB, GB = 2**10, 2**20, 2**30
KINDS = ("device", "pinned", "managed", "system")
HAS_HOLOSCAN = importlib.util.find_spec("holoscan") is not None


def engine(class_name="StreamOrderedAllocator", **parameters):
    if class_name == "MemoryManager":
        return Pool(**parameters)
    return Allocator(SCHEMAS[class_name], "pool", parameters)


def resource(class_name="StreamOrderedAllocator", **parameters):
    if not HAS_HOLOSCAN:
        return engine(class_name, **parameters)
    from holopool import resources

    from holoscan.core import Application

    app = Application(["test"])
    allocator = getattr(resources, class_name)(app, name="pool", **parameters)
    allocator.app = app
    return allocator


def pool(most="64MB", initial="0B", **parameters):
    return engine(device_memory_initial_size=initial, device_memory_max_size=most, **parameters)


def manager(kind="device", most="64MB", initial="0B", **parameters):
    sizes = {"device_memory_initial_size": "0B"}
    sizes |= {f"{kind}_memory_initial_size": initial, f"{kind}_memory_max_size": most}
    return engine("MemoryManager", **sizes | parameters)


def empty_other_pools(sim):
    """Pools of earlier tests would give up their idle memory at a refusal. Make them do so now."""
    gc.collect()
    # The first round raises their fences, and the second finds those passed.
    for kind, device in 2 * (("device", 0), ("device", 1), ("pinned", 0)):
        sim.synchronize()
        sim.fail("cudaMalloc" if kind == "device" else "cudaHostAlloc", status=OUT_OF_MEMORY)
        with suppress(OutOfMemoryError):
            manager(kind, initial="1MB", rdma=True, dev_id=device).empty(1)


def leave_room_for(sim, size):
    """Shrinks the simulated device."""
    empty_other_pools(sim)
    available, total = pool().memory_info()
    sim.configure(capacity=total - available + size)


def contents(allocator, buffer):
    array = np.empty(buffer.shape, buffer.dtype)
    allocator.copy(array, buffer)
    return array


def on_a_new_thread(function):
    outcome = []

    def call():
        try:
            outcome.append((function(), None))
        except BaseException as error:
            outcome.append((None, error))

    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    result, error = outcome.pop()
    if error:
        raise error
    return result


def eventually(is_true):
    """For what another thread does, such as CUDA's when a graph has gone."""
    for _ in range(1000):
        if is_true():
            return True
        time.sleep(0.005)
    return False


def soon(function):
    """Calls it on another thread, after this one has had time to start waiting."""
    timer = threading.Timer(0.05, function)
    timer.start()
    return timer
