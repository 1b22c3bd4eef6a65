import os
import sys
import time

import numpy as np

from holopool.resources import MemoryManager
from support.allocators import MB

kept = MemoryManager().empty(MB)
while 2 not in np.fromfile(sys.argv[1], "uint8")[31::32]:  # an allocate event
    time.sleep(0.01)
os._exit(9)
