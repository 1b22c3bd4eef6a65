"""PyTorch's real kernels on pooled memory."""

import pytest

from support.allocators import pool
from support.processes import SCRIPTS, python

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
    app = SCRIPTS / "torch/segments_are_taken_once.py"
    python(app, scheduler, runtime="gpu")
