"""InferenceOp and HolovizOp, where the same app runs on the stock allocators."""

import pytest

from support.processes import TESTS, holopool, python

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("operator", ["InferenceOp", "HolovizOp"])
def test_it_gives_what_it_gives_on_stock(tmp_path, operator):
    for class_name in ("UnboundedAllocator", "RMMAllocator"):
        command = (TESTS / "scripts/optional_operators_app.py", operator, class_name, tmp_path)
        stock = python(*command, runtime="gpu", code=None)
        if stock.returncode:
            pytest.skip(f"it does not run here on stock {class_name}: {stock.stderr[-1000:]}")
        ours = holopool("run", *command, runtime="gpu")
        assert ours.stdout.splitlines()[-1] == stock.stdout.splitlines()[-1]
        assert f"{class_name} 'pool' (cuda back end)" in ours.stderr
