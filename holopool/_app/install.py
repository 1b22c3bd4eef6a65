"""`holopool.install`."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from holopool._app.options import Options
from holopool._config import parameters
from holopool._config.schemas import READER_POLICIES, UNBOUNDED
from holopool._errors import ConfigError
from holopool._memory import supervision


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
    from holopool._app.caretaker import take_care
    from holopool._app.checks import size_options, trace_options
    from holopool._app.tuned_sizes import check_that_all_matched
    from holopool._report.results import read_results
    from holopool._report.summary import print_summary

    readers = {"unknown_readers": parameters.choice(*READER_POLICIES), "libraries": parameters.flag}
    if unknown_readers is not None:
        unknown_readers = parameters.read_parameter("unknown_readers", unknown_readers, readers)
    libraries = parameters.read_parameter("libraries", libraries, readers)
    checked = size_options(config, budget) | trace_options(trace, trace_limit, trace_last)
    checked |= UNBOUNDED.read({"sanitize": sanitize, "sanitize_silence": silence})
    if supervision.current:
        return

    folder = tempfile.mkdtemp(prefix="holopool-")
    if metrics_port is not None:
        from holopool._report.metrics import serve_metrics

        try:
            serve_metrics(metrics_port, Path(folder))
        except ConfigError:
            os.rmdir(folder)
            raise
    arguments = shlex.join(sys.orig_argv[1:])
    options = Options(
        folder, unknown_readers=unknown_readers, libraries=libraries, arguments=arguments, **checked
    )
    os.environ.update(options.as_environment())
    caretaker = take_care(options, is_the_app=True)
    in_a_notebook = hasattr(sys, "ps1") or "ipykernel" in sys.modules

    def report() -> None:
        results = read_results(Path(folder))
        print_summary(results, has_ended=False)
        try:
            check_that_all_matched(options.config, results)
        except ConfigError as error:
            print(f"holopool: {error}", file=sys.stderr)

    def end() -> None:
        if not in_a_notebook and sys.__stderr__ and not sys.__stderr__.closed:
            sys.stderr = sys.__stderr__  # the app may have replaced it
            report()
        shutil.rmtree(folder, ignore_errors=True)

    caretaker.at_the_end = end
    if in_a_notebook:
        caretaker.after_a_run = report
