"""Supervises a C++ app, from the Python that native/preload/preload.cpp has started inside it.

Importing holopool has by now taken the options, as in any process under `holopool run`. What is
left is what a Python app gets when it imports Holoscan.
"""

import os
import signal

from holopool import _core
from holopool._cudart import loaded_path
from holopool._holoscan.gxf import runs
from holopool._holoscan.versions import cannot_serve, loaded_version, why_too_old
from holopool._report.verdict import BAD_INPUT
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor


class _ExitFirst(Subscriber):
    """Our exit handler must run before CUDA's own, which CUDA registers when it is first used."""

    def run_began(self, run: Run) -> None:
        _core.follow_exit_of_the_host()


def start() -> None:
    # Ctrl-C is the app's affair. The preload puts back the handler that the process had.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not supervisor.options.is_whole_app:  # the launcher has gone
        return
    _core.join_the_host()
    _core.follow_exit_of_the_host()
    if refusal := _why_it_cannot_be_served():
        if supervisor.refuse(refusal):
            os._exit(BAD_INPUT)
        return
    supervisor.subscribe(_ExitFirst())
    runs.supervise_every_run()


def _why_it_cannot_be_served() -> str | None:
    if too_old := why_too_old(loaded_version()):
        return too_old
    if not loaded_path("libgxf_core.so"):
        return (
            f"this program's Holoscan {loaded_version()} does not run on GXF, and holopool serves "
            "C++ programs only on Holoscan 3 and 4"
        )
    problem = runs.why_runs_cannot_be_seen()
    return str(cannot_serve(problem)) if problem else None
