"""`tick.receive` and `tick.emit` take what Holoscan's own do."""

import pytest

from simulator import build, real_cupy
from support.processes import RUNTIMES, SCRIPTS, python


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_kind_of_message_arrives(runtime):
    if runtime == "simulated":
        if build.cuda_major() != 12:
            pytest.skip("only CuPy for CUDA 12 runs on the simulator")
        real_cupy.runtime_module()
    python(SCRIPTS / "operators/messages.py", runtime=runtime)


def test_what_is_emitted_reaches_a_cpp_operator(tmp_path):
    python(SCRIPTS / "operators/what_emitted_reaches_cpp_operator.py", tmp_path)
