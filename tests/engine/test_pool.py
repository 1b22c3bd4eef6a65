"""`holopool.Pool`, which needs no Holoscan."""

import pytest

from holopool import ConfigError, OutOfMemoryError, Pool
from holopool._holoscan.installed import holoscan_has_resources
from support.allocators import MB
from support.processes import holopool, script
from support.sizing import results

WITHOUT_HOLOSCAN = "import sys; sys.modules['holoscan'] = None\n"
PROGRAM = """
import numpy as np, holopool
pool = holopool.Pool(max_memory="64MB")
with pool.use_for_numpy():
    frames = [np.ones(2**20, "uint8") for _ in range(3)]
assert pool.stats().in_use == 3 * 2**20
"""


def test_it_works_with_no_holoscan_and_the_rest_says_why_not():
    error = script(WITHOUT_HOLOSCAN + PROGRAM + "import holopool.resources", code=1).stderr
    assert "there is no Holoscan here. Install one, or use holopool.Pool" in error


def test_it_imports_no_holoscan():
    script(PROGRAM + "import sys; assert 'holoscan' not in sys.modules")


def test_it_is_tuned_like_any_other(tmp_path):
    (app := tmp_path / "app.py").write_text(PROGRAM)
    holopool("tune", "--output", tmp_path / "tuned.yaml", app)
    holopool("check", tmp_path / "tuned.yaml")
    (pool,) = results("run", "--config", tmp_path / "tuned.yaml", app)["pools"]
    assert (pool["class"], pool["made_at"]) == ("Pool", "app.py:3")
    assert 3 * MB <= pool["limit"] < 5 * MB


@pytest.mark.skipif(not holoscan_has_resources(), reason="needs Holoscan 3 or 4")
def test_memory_manager_is_a_pool_and_adds_only_what_holoscan_needs():
    from holopool.resources import MemoryManager

    from holoscan.resources import StreamOrderedAllocator

    assert issubclass(MemoryManager, Pool)
    added = set(dir(MemoryManager)) - set(dir(Pool)) - set(dir(StreamOrderedAllocator))
    assert all(name.startswith("_") for name in added)
    assert MemoryManager(name="frames").name == "frames"


def test_yaml_shares_and_errors(tmp_path):
    (file := tmp_path / "app.yaml").write_text(
        'frames:\n  max_memory: "1MB"\nbad:\n  max_memroy: 1\n'
    )
    share = Pool.from_yaml(file, "frames", backend="host").share("camera")
    kept = share.empty("1MB")
    assert (share.name, share.stats().holders["camera"].in_use) == ("camera", kept.nbytes)
    with pytest.raises(OutOfMemoryError, match=r"(?s)^Pool 'frames'.*app.yaml:2"):
        share.empty(1)
    with pytest.raises(ConfigError, match=r"app.yaml:4.*max_memory"):
        Pool.from_yaml(file, "bad")
