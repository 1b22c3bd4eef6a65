"""`python -m simulator ARGS` runs `python ARGS` on the simulator. SIMULATOR_SEED sets the order."""

import os
import sys

from simulator import environment

variables = os.environ | environment(os.environ.get("SIMULATOR_SEED", 0))
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], variables)
