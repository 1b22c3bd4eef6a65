"""InferenceOp and HolovizOp, where their libraries exist."""

import re

import pytest

from support.processes import TESTS, holopool, python

pytestmark = pytest.mark.gpu


# What the stock app says on a machine that lacks a library, or a Vulkan driver.
LACKING = (
    r"cannot open shared object|No module named 'onnx'|(?i:vulkan).*(?i:instance|device|driver)"
)


@pytest.mark.parametrize(
    ("operator", "streams"),
    [("InferenceOp", "its own"), ("InferenceOp", "a pool's"), ("HolovizOp", "its own")],
)
def test_it_gives_what_it_gives_on_stock(tmp_path, operator, streams):
    for class_name in ("UnboundedAllocator", "RMMAllocator"):
        script = TESTS / "scripts/optional_operators_app.py"
        command = (script, operator, class_name, tmp_path, streams)
        stock = python(*command, runtime="gpu", code=None)
        if stock.returncode and (lack := re.search(f".*({LACKING}).*", stock.stderr)):
            pytest.skip(lack[0])
        assert stock.returncode == 0, f"it fails on the stock {class_name}: {stock.stderr[-2000:]}"
        ours = holopool("run", *command, runtime="gpu")
        assert ours.stdout.splitlines()[-1] == stock.stdout.splitlines()[-1]
        assert f"{class_name} 'pool' (cuda back end)" in ours.stderr
