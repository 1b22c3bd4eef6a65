"""PyTorch's real kernels on pooled memory."""

import pytest

from support.allocators import pool
from support.processes import app_script

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch(cuda):
    torch = pytest.importorskip("torch", minversion="2.8")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_its_tensors_come_from_the_pool(torch):
    allocator = pool("256MB")
    with allocator.use_for_torch():
        values = torch.arange(1_000_000, device="cuda")
        assert int((values * 2).sum()) == 999_999_000_000
    assert allocator.stats().in_use >= values.nbytes


def test_it_shares_a_buffer(torch):
    allocator = pool()
    buffer = allocator.zeros(100, "float32")
    tensor = torch.from_dlpack(buffer)
    assert (tensor.data_ptr(), float(tensor.add_(2).sum())) == (buffer.ptr, 200)
    del buffer, tensor
    assert allocator.stats().in_use == 0


@pytest.mark.parametrize("scheduler", ["greedy", "multi_thread"])
def test_segments_are_taken_once_in_a_hundred_ticks(torch, scheduler):
    source = """
        import torch
        from holoscan.core import Operator

        class Step(Operator):
            def compute(self, *_):
                with pools[0].use_for_torch():
                    sums.append(float(torch.ones(1 << 20, device="cuda").sum()))

        def compose(app):
            pools.append(StreamOrderedAllocator(app, "0B", "256MB"))
            for name in "ab":
                app.add_operator(Step(app, CountCondition(app, 100), name=name))

        pools, sums = [], []
        app = run(compose, sys.argv[1])
        stats = pools[0].stats()
        assert sums == [1 << 20] * 200
        # Each of at most two PyTorch pools has a segment for large tensors and one for small.
        assert 1 <= stats.allocations <= 4 and stats.frees == 0, stats
    """
    app_script(source, scheduler, runtime="gpu")
