"""The parent has a fence under way, and idle device memory."""

import os

import simulator
from support.allocators import MB, engine

sim, pool = simulator.load(), engine("MemoryManager")
release = sim.stall(sim.stream())
for _ in range(20):
    pool.empty(5000)
if not os.fork():
    pool.empty(MB, memory="system"), pool.trim(), pool.clear_cache(), pool.stats()
    os._exit(0)
release()
assert os.wait()[1] == 0
