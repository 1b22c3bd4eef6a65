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
    Path(os.environ["TWIN_FIGURES"]).write_text(json.dumps(figures))
