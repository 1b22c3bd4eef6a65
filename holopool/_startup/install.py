"""`holopool.install`, which does what `holopool run` does from inside the app's own process."""

import os
import shlex
import sys
from collections.abc import Sequence

from holopool._config import parameters
from holopool._config.schemas import READER_POLICIES, UNBOUNDED
from holopool._errors import ConfigError
from holopool._startup.option_checks import size_options, trace_options
from holopool._startup.wiring import supervise_whole_app
from holopool._supervisor.channel import Collector, signals_blocked
from holopool._supervisor.options import Options
from holopool._supervisor.reporter import Reporter
from holopool._supervisor.results import Results
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor


def install(
    *,
    budget: str | int | None = None,
    config: str | os.PathLike[str] | None = None,
    unknown_readers: str | None = None,
    libraries: bool = True,
    sanitize: bool = False,
    silence: str | Sequence[str] = (),
    trace: str | os.PathLike[str] | None = None,
    trace_limit: str | int = "512MB",
    trace_last: str | int | None = None,
    metrics_port: str | int | None = None,
) -> None:
    """Do what `holopool run` does, for an app that is started some other way.

    Call it before importing from `holoscan.resources`. The tables go to standard error at exit, or
    in a notebook after each run. A second call does nothing, and nor does one under `holopool run`.
    """
    readers = {"unknown_readers": parameters.choice(*READER_POLICIES), "libraries": parameters.flag}
    if unknown_readers is not None:
        unknown_readers = parameters.read_parameter("unknown_readers", unknown_readers, readers)
    libraries = parameters.read_parameter("libraries", libraries, readers)
    checked = size_options(config, budget) | trace_options(trace, trace_limit, trace_last)
    checked |= UNBOUNDED.read({"sanitize": sanitize, "sanitize_silence": silence})
    if supervisor.options.is_whole_app:
        return

    summary = _Summary()
    if metrics_port is not None:
        from holopool._report.metrics import serve_metrics  # slow to import

        try:
            with signals_blocked():
                serve_metrics(metrics_port, summary.results)
        except ConfigError:
            summary.collector.close()
            raise
    options = Options(
        summary.collector.address,
        unknown_readers=unknown_readers,
        libraries=libraries,
        arguments=shlex.join(sys.orig_argv[1:]),
        **checked,
    )
    os.environ.update(options.as_environment())
    summary.collector.start()
    supervise_whole_app(options, True, summary.reporter)
    supervisor.subscribe(summary)


class _Summary(Subscriber):
    """Prints the results of this process and its children, as the launcher would."""

    def __init__(self) -> None:
        # Imported now, because at exit it may be too late.
        from holopool._report import summary, verdict

        self._print_summary, self._judge = summary.print_summary, verdict.judge
        self.collector, self.reporter = Collector(), Reporter(hosts_the_collector=True)
        self._in_a_notebook = hasattr(sys, "ps1") or "ipykernel" in sys.modules

    def results(self) -> Results:
        return self.collector.results(*filter(None, [self.reporter.latest]))

    def run_ended(self, run: Run) -> None:
        if self._in_a_notebook and supervisor.is_the_app and not supervisor.runs_under_way:
            self._print()

    def process_ends(self) -> None:
        has_stderr = sys.__stderr__ and not sys.__stderr__.closed
        if supervisor.is_the_app and not self._in_a_notebook and has_stderr:
            sys.stderr = sys.__stderr__  # the app may have replaced it
            self._print()

    def _print(self) -> None:
        results = self.results()
        verdict = self._judge(results, supervisor.options, None)
        self._print_summary(results, verdict.is_complete, supervisor.options.arguments)
        verdict.print()
