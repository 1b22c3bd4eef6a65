"""Measures a twin from inside its process, so that the app needs no line for it."""

import atexit
import json
import os
import re
import sys
import time
from pathlib import Path

_SIMULATED = "SIMULATOR_SEED" in os.environ
if _SIMULATED:
    import simulator.startup.sitecustomize  # this file hides it
_RECORDS = "TWIN_RECORDS" in os.environ
if _RECORDS:
    import record

    record.begin()


@atexit.register  # the first to be registered, and so the last to run
def _write_figures():
    if not sys.argv[0].endswith(".py") or sys.argv[0].endswith("__main__.py"):
        return  # it is holopool's launcher
    # The peak that `getrusage` gives would include that of the process that started this one.
    resident = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    figures = {"resident": resident, "cpu_seconds": time.process_time()}
    if _SIMULATED:
        sim = simulator.load()
        figures |= {"device": sim.device_peak(), "calls": sim.take_counts()}
    if _RECORDS:
        figures["allocated"] = record.allocated
    if "cupy" in sys.modules and _SIMULATED:  # its cache never shrinks, so this is its peak
        figures["cupy"] = getattr(
            sys.modules["cupy"].cuda.get_allocator().__self__, "total_bytes", int
        )()
    Path(os.environ["TWIN_FIGURES"]).write_text(json.dumps(figures))
