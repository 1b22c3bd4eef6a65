"""The size from which a NumPy app is faster on our pool than on NumPy's own allocator."""

from benchmarks.frames import frame_times
from benchmarks.measuring import row

SIZES = ("16 KB", "64 KB", "128 KB", "256 KB", "512 KB", "1024 KB", "4096 KB")


def measure(_):
    for size in SIZES:
        times, *_ = frame_times(size, 20, 4, "all served", "all counted")
        title = f"Frame time under run, {size} from our pool"
        yield row(title, "NumPy's own allocator", "µs", *times.values())
