import simulator
from support.allocators import KINDS, engine, on_a_new_thread

allocator = engine("MemoryManager", dev_id=1)
for memory in KINDS:
    on_a_new_thread(allocator.zeros(100, memory=memory, stream=2).free)
allocator.stats(), allocator.trim(), allocator.close()
print(*map(simulator.load().library.simHasContext, (0, 1)))
