"""A frame that came from Python ends when its last receiver drops it."""

import pytest

from support.processes import SCRIPTS, holopool

FRAMES = SCRIPTS / "releases/frames.py"


@pytest.mark.parametrize(
    ("form", "fate"),
    [("array", "dropped"), ("array", "asarray"), ("tensor", "dlpack"), ("array", "views")],
)
def test_a_frame_is_freed_in_its_last_receivers_tick(form, fate):
    assert holopool("run", FRAMES, form, fate).stdout == "0 0\n"


def test_a_frame_that_cpp_drops_is_freed_before_the_next_is_made():
    assert holopool("run", FRAMES, "array", "C++").stdout.startswith("0 ")


def test_with_the_watch_off_holoscans_own_thread_frees_it():
    printed = holopool("run", FRAMES, "array", "dropped", HOLOPOOL_WATCH="0").stdout
    assert printed.split()[1] != "0"


@pytest.mark.parametrize("form", ["finaliser", "subclass", "base", "foreign deleter"])
def test_the_apps_own_code_never_runs_where_a_frame_is_dropped(form):
    assert holopool("run", SCRIPTS / "releases/recycler.py", form).stdout == "True\n"


def test_cupys_frames_are_freed_at_once_too(cuda_runtime):
    assert holopool("run", FRAMES, "CuPy", "dropped", runtime=cuda_runtime).stdout == "0 0\n"


def test_a_long_chain_of_views_ends_without_recursion():
    assert holopool("run", SCRIPTS / "releases/long_chain.py").stdout == "None\n"
