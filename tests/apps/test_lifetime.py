"""Memory outlives the run, the app and the allocator; signals and forks are survived."""

import signal

import pytest

from support.processes import RUNTIMES, SCHEDULERS, SCRIPTS, python


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("source", ["cpp", "python"])
@pytest.mark.parametrize("ending", ["drop", "keep"])
def test_a_tensor_outlives_its_app(runtime, source, ending):
    app = SCRIPTS / "lifetime/tensor_outlives_app.py"
    assert "still held by" in python(app, source, ending, runtime=runtime).stderr


@pytest.mark.parametrize(
    ("launcher", "style"), [((), "pooled"), (("-m", "holopool", "run"), "plain")]
)
def test_a_failed_app_is_freed_with_the_arrays_of_its_last_tick(launcher, style):
    python(*launcher, SCRIPTS / "lifetime/failed_app_is_freed.py", style)


def test_every_order_of_destruction_is_silent():
    app = SCRIPTS / "lifetime/every_order_of_destruction_silent.py"
    result = python(app, runtime="simulated")
    assert result.stdout + result.stderr == ""


def test_ctrl_c_wakes_a_waiting_script():
    app = SCRIPTS / "lifetime/ctrl_c_wakes_waiting_script.py"
    assert python(app).stdout == "woke 1048576\n"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("source", ["cpp", "python"])
def test_ctrl_c_wakes_a_waiting_operator(scheduler, source):
    app = SCRIPTS / "lifetime/ctrl_c_wakes_waiting_operator.py"
    result = python(app, scheduler, source, runtime="simulated", code=int(source == "cpp"))
    assert "interrupted while waiting for memory" in result.stderr


def test_a_ctrl_c_that_lands_at_the_end_of_a_run_reaches_the_app():
    app = SCRIPTS / "lifetime/ctrl_c_lands_at_end.py"
    assert python(app).stdout == "interrupted 0\n"


def test_forks_before_and_after_first_use():
    app = SCRIPTS / "lifetime/forks_before_and_after_first.py"
    assert python(app, runtime="simulated").stdout == "[0 0]\nrefused\n[0 0 0]\n[0]\n"


@pytest.mark.parametrize(
    ("then", "code", "output"),
    [("kill", -signal.SIGTERM, ""), ("pool", 0, ""), ("run", 0, "Holoscan stopped the run\n")],
)
def test_an_app_that_is_never_run_leaves_sigterm_alone(then, code, output):
    assert python(SCRIPTS / "lifetime/never_run.py", then, code=code).stdout == output


@pytest.mark.parametrize("pool", ["blocks", "growing"])
@pytest.mark.parametrize(("runtime", "kind"), [("host", "system"), ("simulated", "device")])
def test_a_finished_run_gives_its_memory_back(pool, runtime, kind):
    assert python(SCRIPTS / "lifetime/ten_runs.py", pool, kind, runtime=runtime).stdout == "0\n"


def test_a_run_that_fails_early_touches_no_freed_memory(monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    assert python(SCRIPTS / "lifetime/failed_to_initialise.py").stdout == "ran\n"


def test_system_memory_works_after_a_fork_whatever_the_device_was_doing():
    assert (
        python(SCRIPTS / "lifetime/system_memory_after_a_fork.py", runtime="simulated").stderr == ""
    )
