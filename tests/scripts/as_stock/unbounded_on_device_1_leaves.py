import simulator
from support.allocators import KINDS, engine, on_a_new_thread

allocator, sim = engine("UnboundedAllocator"), simulator.load()
sim.call("cudaSetDevice", 1)
buffers = [allocator.zeros(100, memory=memory, stream=2) for memory in KINDS]
on_a_new_thread(buffers.clear)
allocator.stats(), allocator.trim()
print(*map(sim.library.simHasContext, (0, 1)))
