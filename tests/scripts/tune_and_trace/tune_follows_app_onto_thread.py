import os
import threading
import time

from holopool.resources import MemoryManager
from support.allocators import MB


def main():
    time.sleep(0.2)
    os.chdir("sub")
    MemoryManager(name="late").empty(MB)


threading.Thread(target=main).start()
