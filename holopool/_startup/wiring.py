"""Subscribes each feature to the supervisor, and installs the adapter for the Holoscan in use."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any

import wrapt

from holopool import _core, _cudart
from holopool._backpressure.pacing import BackPressure
from holopool._errors import ConfigError
from holopool._holoscan.holoscan5 import runs as holoscan5
from holopool._holoscan.installed import is_holoscan_5, why_holoscan_is_too_old
from holopool._holoscan.versions import loaded_version, why_too_old
from holopool._libraries import streams
from holopool._libraries.torch.statistics import torch_meter
from holopool._memory.library_pools import library_pools
from holopool._sanitizer.leaks import leak_finder
from holopool._sanitizer.sanitizer import sanitizer
from holopool._supervisor import channel, patches
from holopool._supervisor.incidents import IncidentReader
from holopool._supervisor.options import Options
from holopool._supervisor.reporter import Reporter
from holopool._supervisor.supervisor import supervisor
from holopool._supervisor.totals import TotalsMeter
from holopool._trace.recorder import TraceRecorder


def wire_up() -> None:
    _cudart.load()
    supervisor.subscribe(BackPressure(), leak_finder, sanitizer)
    atexit.register(supervisor.end_process)
    streams.watch_on_import()
    was_imported = "holoscan.core" in sys.modules
    wrapt.register_post_import_hook(lambda it: _install_adapter(it, was_imported), "holoscan")
    if (options := Options.inherited()) is None:
        return
    if channel.is_reachable(options.collector):
        is_the_app = options.launcher == os.getppid() and not options.starts_a_program
        supervise_whole_app(options, is_the_app, Reporter())
    elif options.launcher and os.path.exists(f"/proc/{options.launcher}"):
        print(
            f"holopool: process {os.getpid()} cannot reach `holopool run`, which has ended or is "
            "in another network namespace. It is not served or checked: give it a `holopool run`",
            file=sys.stderr,
        )


def supervise_whole_app(options: Options, is_the_app: bool, reporter: Reporter) -> None:
    supervisor.take_options(options, is_the_app)
    _core.set_warm_up(options.warm_up, "late-allocation" in options.fail_on)
    supervisor.subscribe(torch_meter, library_pools, TotalsMeter(), IncidentReader())
    supervisor.subscribe(TraceRecorder(), reporter)
    patches.EXITS.wrap(os, "_exit", _exit_with_results)
    patches.EXITS.wrap(sys, "excepthook", _print_config_errors_plainly)
    wrapt.register_post_import_hook(_take_over, "holoscan")
    library_pools.install()
    torch_meter.install()


def _install_adapter(holoscan: Any, fragments_may_exist: bool) -> None:
    if is_holoscan_5(holoscan):
        return holoscan5.install(holoscan)
    if too_old := why_too_old(loaded_version()):  # Pool still works
        return None if supervisor.options.is_whole_app else supervisor.note_coverage_gap(too_old)
    from holopool._holoscan.gxf import fragments

    fragments.install(fragments_may_exist)


def _take_over(holoscan: Any) -> None:
    if is_holoscan_5(holoscan):
        return
    if too_old := why_too_old(loaded_version()):
        return _refuse(too_old)
    from holopool._holoscan.gxf import runs, whole_app
    from holopool.resources import _drop_ins, _memory_manager  # noqa: F401  (needs a stock base)

    whole_app.take_over(_drop_ins.REPLACEMENTS)
    runs.supervise_every_run()


def refuse_an_old_holoscan() -> None:
    """Call it just before the app imports Holoscan, since an old one may not even load."""
    if supervisor.options.is_whole_app and (reason := why_holoscan_is_too_old()):
        _refuse(reason)


def _refuse(reason: str) -> None:
    if error := supervisor.refuse(reason):
        raise error


def _exit_with_results(leave: Callable[[int], None], status: int) -> None:
    try:
        supervisor.end_process()
    finally:
        leave(status)


def _print_config_errors_plainly(
    usual: Callable[..., None], kind: type[BaseException], error: BaseException, traceback: Any
) -> None:
    if error is supervisor.config_error:  # which the summary gives
        return
    if isinstance(error, ConfigError):
        print(f"holopool: {error}", file=sys.stderr)
    # When `--config` stops a run, Holoscan's error says nothing of the cause. The summary does.
    elif not (supervisor.config_error and kind is RuntimeError):
        usual(kind, error, traceback)
