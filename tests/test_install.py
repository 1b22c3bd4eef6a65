"""install.py leaves the Holoscan that is there alone. `make test-all` runs its installs."""

import pytest

from support.processes import ROOT, python


@pytest.mark.parametrize("stack", ["cu13", "holoscan5"])
def test_it_refuses_to_replace_holoscan(stack):
    run = python(ROOT / "install.py", stack, "no such source", code=2)
    assert "would replace the Holoscan that is here; choose `existing`" in run.stderr


def test_existing_needs_a_holoscan():
    assert (
        "there is no Holoscan here" in python("-S", ROOT / "install.py", "existing", code=2).stderr
    )
