"""`use_for_cupy()` keeps CuPy's behaviour."""

import gc
import pickle

import cupy

import holopool
import simulator
from support.allocators import MB, engine, pool

allocator = pool("32MB")

gc.disable()
with allocator.use_for_cupy():
    for _ in range(40):
        cycle = {"array": cupy.empty(4 * MB, "uint8")}
        cycle["itself"] = cycle
    assert allocator.stats().failures == 0

    try:
        cupy.empty(64 * MB, "uint8")
    except cupy.cuda.memory.OutOfMemoryError as error:
        assert isinstance(error, holopool.OutOfMemoryError) and "over the cap" in str(error)
        assert pickle.loads(pickle.dumps(error)).requested == 64 * MB
    assert allocator.stats().failures == 1

blocks = engine("BlockMemoryPool", storage_type="device", block_size=MB, num_blocks=1)
with blocks.use_for_cupy():
    small, frame = cupy.empty(3, "float32"), cupy.empty(MB, "uint8")
    assert cupy.cuda.alloc(0).mem.size == 0 and not cupy.empty(0).size
assert (blocks.stats().allocations, blocks.stats().requested) == (1, MB)


def inside(each):
    with each.use_for_cupy():
        yield


pools, usual = [pool(), pool()], cupy.cuda.get_allocator()
first, second = map(inside, pools)
next(first), next(second), first.close(), cupy.empty(MB), second.close(), cupy.empty(MB)
assert [each.stats().allocations for each in pools] == [0, 1]
assert cupy.cuda.get_allocator() == usual

with pools[0].use_for_cupy(), cupy.cuda.using_allocator(usual), pools[1].use_for_cupy():
    cupy.empty(MB)
assert [each.stats().allocations for each in pools] == [0, 2]

dropped, sim = pool("128MB"), simulator.load()
with dropped.use_for_cupy():
    cupy.empty(64 * MB, "uint8"), (outlives := cupy.empty(MB, "uint8"))
gc.collect(), sim.synchronize(), sim.take_counts()
del dropped
gc.collect()
counts = sim.take_counts()
assert counts["cudaFree"] + counts["cudaFreeAsync"] == 1, "an array keeps its pool's idle memory"
