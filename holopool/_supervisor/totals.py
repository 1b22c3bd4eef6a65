"""The process's peak memory on each device and on the host, and the parts that it had then.

native/engine/ledger/footprint.h keeps the parts. The rest of a device is what CUDA says is in use
beside them, and the rest of the host is what is resident beside them.
"""

import re
from pathlib import Path

from holopool import _core
from holopool._supervisor.results import ProcessResult, Total
from holopool._supervisor.run import Run, Subscriber


class TotalsMeter(Subscriber):
    def __init__(self) -> None:
        self._least_rest = 0

    def run_began(self, run: Run) -> None:
        """Our parts may never be touched, and must not then hide what else is resident."""
        self._least_rest = _status_figure("VmRSS") - _core.reported_on_the_host()

    def run_ended(self, run: Run) -> None:
        _core.measure_devices()  # while the run's pools and operators still have their memory

    def add_results(self, result: ProcessResult) -> None:
        _core.patch_new_libraries()  # for one that C++ code has loaded late
        _core.measure_devices()
        peaks = _core.footprint_peaks()
        pools, libraries, direct, _ = peaks.pop(_core.HOST, (0, 0, 0, 0))
        # The peak that `getrusage` gives would include that of the process that started this one.
        rest = max(0, self._least_rest, _status_figure("VmHWM") - pools - libraries - direct)
        result.totals = [Total(device, *parts) for device, parts in peaks.items()]
        result.totals.append(Total(None, pools, libraries, direct, rest))


def _status_figure(name: str) -> int:
    found = re.search(name.encode() + rb":\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return int(found[1]) * 1024 if found else 0
