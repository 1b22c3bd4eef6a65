"""`tick.receive` and `tick.emit` take what Holoscan's own do."""

import pytest

from support.processes import RUNTIMES, SCRIPTS, python


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_kind_of_message_arrives(runtime):
    python(SCRIPTS / "operators/messages.py", runtime=runtime)


def test_what_is_emitted_reaches_a_cpp_operator(tmp_path):
    python(SCRIPTS / "operators/what_emitted_reaches_cpp_operator.py", tmp_path)
