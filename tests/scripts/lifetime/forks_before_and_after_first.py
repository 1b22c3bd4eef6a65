import os
import sys

import holopool
from support.allocators import contents, engine


def in_a_child(work):
    if not os.fork():
        work()
        sys.exit(0)
    assert os.wait()[1] == 0


def after():
    global held
    try:
        allocator.empty(8)
    except holopool.CudaError as error:
        print("refused" if "fork" in str(error) else error)
    del held
    print(allocator.zeros(3, memory="system").array())


allocator = engine("MemoryManager")
in_a_child(lambda: print(contents(allocator, allocator.zeros(2))))
held = allocator.zeros(1, stream=0)
in_a_child(after)
print(contents(allocator, held))
