"""The cine through Holoscan's real FormatConverterOp and SegmentationPostprocessorOp."""

import json

import numpy as np
import pydicom
import pytest
from pydicom import examples

from support.processes import SCHEDULERS, TESTS, holopool, python

APP = TESTS / "scripts/cine_app.py"
CLASSES = ("StreamOrderedAllocator", "RMMAllocator", "BlockMemoryPool", "UnboundedAllocator")


@pytest.fixture
def on_stock(tmp_path, cuda_runtime):
    def masks(class_name, races=False):
        command = (APP, class_name, "greedy", tmp_path / "stock.npy")
        result = python(*command, runtime=cuda_runtime, code=None, races=races)
        if "libnpp" in result.stderr:
            pytest.skip("FormatConverterOp needs NPP, which is not installed")
        assert result.returncode == 0, result.stderr
        return np.load(tmp_path / "stock.npy"), result.stderr

    return masks


@pytest.mark.parametrize("class_name", CLASSES)
def test_the_masks_are_those_of_stock_with_no_unordered_access(
    tmp_path, cuda_runtime, on_stock, class_name
):
    # The stock StreamOrderedAllocator loses a race here, so it cannot be the reference.
    expected, _ = on_stock(class_name.replace("StreamOrdered", "Unbounded"))
    for seed, scheduler in enumerate(SCHEDULERS):
        command = (APP, class_name, scheduler, tmp_path / "ours.npy")
        result = holopool("run", "--json", *command, runtime=cuda_runtime, seed=seed)
        assert np.array_equal(np.load(tmp_path / "ours.npy"), expected), scheduler
        pools = json.loads(result.stdout)["pools"]
        assert [(pool["backend"], pool["allocations"]) for pool in pools] == [
            ("cuda", 32),
            ("cuda", 30),
        ]


def test_the_masks_are_the_cines(on_stock):
    cine = pydicom.dcmread(examples.get_path("ybr_color")).pixel_array
    masks, _ = on_stock("UnboundedAllocator")
    # NPP's nearest neighbour need not be the stand-in's.
    assert (masks == (cine[:, ::2, ::2, 0] > 42)).mean() > 0.9
    assert 0.02 < masks.mean() < 0.5
    assert len({mask.tobytes() for mask in masks}) > 20


@pytest.mark.simulated
def test_the_stock_stream_ordered_allocator_frees_a_frame_that_is_still_to_be_read(on_stock):
    _, complaints = on_stock("StreamOrderedAllocator", races=True)
    assert "races with a read" in complaints


@pytest.mark.simulated
def test_a_reader_that_ignores_the_kernels_stream_is_caught(tmp_path):
    command = (APP, "RMMAllocator", "greedy", tmp_path / "masks.npy", "stray")
    result = holopool("run", *command, runtime="simulated", races=True)
    assert "unordered access: a read" in result.stderr
