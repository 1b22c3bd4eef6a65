"""A strict stand-in for libcudart. It proves ordering and call counts, and nothing about timing.

Load it before holopool and Holoscan. It is written from CUDA's documentation, and never shipped.
"""

import ctypes
import functools
import os
from collections import Counter

from simulator import build, static_runtimes
from simulator.runtime import Pointer, Runtime, Size, handle_of

OUT_OF_MEMORY, UNKNOWN_ERROR = 2, 999
FROM_A_POOL = 1 << 31


@functools.cache
def load():
    library = ctypes.CDLL(str(build.runtime()), ctypes.RTLD_GLOBAL)
    static_runtimes.redirect(library, "holoscan")
    return Simulator(library)


def environment(seed=0):
    """The variables that put a new Python process, and its children, on the simulator."""
    variables = {
        "LD_PRELOAD": str(build.runtime()),
        "SIMULATOR_SEED": str(seed),
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": search_path("PYTHONPATH", build.HERE / "startup", build.HERE.parent),
    }
    if build.version_of("holoscan-core-cu13"):  # which links libcuda
        variables["LD_LIBRARY_PATH"] = search_path("LD_LIBRARY_PATH", build.driver().parent)
    return variables


def search_path(variable, *folders):
    """The variable's value, with these folders first."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


class Simulator(Runtime):
    name = "simulated"

    def __init__(self, library):
        super().__init__(library)
        self._interruptions = []
        library.simTakeViolations.restype = library.simTakeCounts.restype = ctypes.c_char_p
        library.simTakeEvents.restype = ctypes.c_char_p
        library.simStall.restype = library.simLiveObjects.restype = ctypes.c_uint64
        library.simBytes.restype = library.simDevicePeak.restype = Size
        library.simFlags.restype = ctypes.c_uint

    def configure(
        self, seed=0, devices=2, capacity=2**36, pools=True, peers=True, prefetch=True, checks=True
    ):
        """A device with no prefetch is a Jetson, whose managed memory has more rules."""
        seed = ctypes.c_uint64(seed)
        self.library.simConfigure(seed, devices, Size(capacity), pools, peers, not prefetch, checks)

    def stall(self, stream):
        """Hold back the stream's later work. Returns a function that lets it go."""
        gate = self.library.simStall(handle_of(stream))
        return lambda: self.library.simRelease(ctypes.c_uint64(gate))

    def host_write(self, address, value, size):
        self.call("simTouch", Pointer(address), Size(size), True, None, True)
        super().host_write(address, value, size)

    def synchronize(self):
        for device in range(self.device_count()):
            with self.on_device(device):
                super().synchronize()

    def fail(self, call, skipped=0, status=UNKNOWN_ERROR):
        self.library.simFail(call.encode(), ctypes.c_int64(skipped), status)

    def before_next(self, call, function):
        """Runs `function()` once, just before this thread next makes that CUDA call."""
        self._interruptions.append(kept := (call.encode(), ctypes.CFUNCTYPE(None)(function)))
        self.library.simBeforeNext(*kept)

    def after_each_launch(self, call):
        """`call(source, target, target's size, stream)`, for the kernels of NPP."""
        self._after_launch = ctypes.CFUNCTYPE(None, Pointer, Pointer, Size, Pointer)(call)
        self.library.simAfterLaunch(self._after_launch)

    def flags(self, address):
        return self.library.simFlags(Pointer(address))

    def take_violations(self):
        """Queued kernels run first, unless they are stalled. A device that failed is revived."""
        return self.library.simTakeViolations().decode().splitlines()

    def bytes_allocated(self):
        """In all, and the most at once."""
        return self.library.simBytes(0), self.library.simBytes(1)

    def device_peak(self):
        """The most that was taken from one device at once, with what CUDA's pools had reserved."""
        return self.library.simDevicePeak()

    def reset_peaks(self):
        """Brings both peaks down to what is taken now. The device's goes by device 0."""
        self.library.simResetPeaks()

    def take_events(self):
        """How many were recorded on each stream's handle. The legacy stream's is 0."""
        lines = self.library.simTakeEvents().decode().splitlines()
        return Counter(dict(map(int, line.split("=")) for line in lines))

    def take_counts(self):
        lines = self.library.simTakeCounts().decode().splitlines()
        return Counter({name: int(count) for name, count in (line.split("=") for line in lines)})
