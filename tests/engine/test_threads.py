"""Threads, signals, forks and exits. `make races` repeats the races, under ThreadSanitizer too."""

import pytest

from support.processes import SCRIPTS, python

RACES = [
    *(
        f"reset_during_a_call {call} {end}"
        for call in ("zeros", "fill")
        for end in ("reset", "close")
    ),
    "reset_during_a_call fill free",
    "view_races_free",
    *(
        f"daemon_at_exit {work}"
        for work in ("pressure", "numpy", "refusal", "conversion", "stream")
    ),
    "fork_while_copying",
]


def command(case):
    name, *arguments = case.split()
    return SCRIPTS / f"threads/{name}.py", *arguments


@pytest.mark.parametrize("case", RACES)
def test_the_race_ends_well(case):
    assert python(*command(case)).stdout == ""


@pytest.mark.parametrize("where", ["main", "worker"])
def test_the_apps_own_sigint_handler_decides(where):
    assert (
        python(*command(f"own_sigint_handler {where} returns")).stdout == "handled\ngot 1048576\n"
    )
    assert python(*command(f"own_sigint_handler {where} raises"), code=7).stdout == "handled\n"


def test_a_signal_during_a_pressure_callback_is_not_lost():
    assert python(*command("signal_in_a_callback SIGINT")).stdout == "interrupted 0\n"
    assert python(*command("signal_in_a_callback SIGTERM"), code=7).stdout == ""


def test_a_wait_at_exit_lets_other_threads_run():
    assert python(*command("wait_at_exit")).stdout == "1048576\n"
