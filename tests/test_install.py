"""install.py leaves the Holoscan that is there alone. `make test-all` runs its installs."""

import pytest

from support.processes import ROOT, python


@pytest.mark.parametrize("stack", ["cu13", "holoscan5"])
def test_it_refuses_to_replace_holoscan(stack):
    run = python(ROOT / "install.py", stack, "no such source", code=2)
    assert "would replace the Holoscan that is here; choose `existing`" in run.stderr


@pytest.mark.parametrize(("stack", "code"), [("cu12", 2), ("none", 0)])
def test_it_keeps_the_packages_that_python_would_import(tmp_path, stack, code):
    """This pip only prints its arguments."""
    for folder, name, version in [
        (0, "numpy", "2.1"),
        (1, "numpy", "1.26"),
        (0, "cupy-cuda13x", "14"),
        (0, "holopool", "1"),
    ]:
        (info := tmp_path / f"{folder}/{name.replace('-', '_')}-{version}.dist-info").mkdir(
            parents=True
        )
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (tmp_path / "0/pip.py").write_text("import sys; print(*sys.argv)")
    run = python(
        "-S", ROOT / "install.py", stack, code=code, PYTHONPATH=f"{tmp_path}/0:{tmp_path}/1"
    )
    assert "would overwrite your cupy-cuda13x" in run.stderr if code else "numpy==2.1" in run.stdout


def test_existing_needs_a_holoscan():
    assert (
        "there is no Holoscan here" in python("-S", ROOT / "install.py", "existing", code=2).stderr
    )
