"""`holopool.install`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from holopool._app.options import Options
from holopool._config import parameters
from holopool._config.schemas import READER_POLICIES
from holopool._config.sizes import parse_size
from holopool._errors import ConfigError
from holopool._memory import supervision
from holopool._outputs import check_output


def install(
    *,
    unknown_readers: str | None = None,
    libraries: bool = True,
    trace: str | os.PathLike[str] | None = None,
    trace_limit: str | int = "512MB",
) -> None:
    """Do what `holopool run` does, for an app that is started some other way.

    Call it before importing from `holoscan.resources`. The tables go to standard error at exit, or
    in a notebook after each run. A second call does nothing, and nor does one under `holopool run`.
    """
    from holopool._app.caretaker import take_care
    from holopool._report.results import read_results
    from holopool._report.summary import print_summary
    from holopool._trace.writer import MAGIC

    readers = {"unknown_readers": parameters.choice(*READER_POLICIES), "libraries": parameters.flag}
    if unknown_readers is not None:
        unknown_readers = parameters.read_parameter("unknown_readers", unknown_readers, readers)
    libraries, limit = (
        parameters.read_parameter("libraries", libraries, readers),
        parse_size(trace_limit),
    )
    if trace is not None and not isinstance(trace, str | os.PathLike):
        raise ConfigError(f'trace is {trace!r}; give the name of a file, such as "run.trace"')
    if supervision.current:
        return
    if trace is not None:
        check_output(Path(trace), MAGIC)

    folder = tempfile.mkdtemp(prefix="holopool-")
    options = Options(
        folder,
        unknown_readers=unknown_readers,
        libraries=libraries,
        trace=None if trace is None else os.path.abspath(trace),
        trace_limit=limit,
    )
    os.environ.update(options.as_environment())
    caretaker = take_care(options, is_the_app=True)
    in_a_notebook = hasattr(sys, "ps1") or "ipykernel" in sys.modules

    def report() -> None:
        print_summary(read_results(Path(folder)), has_ended=False)

    def end() -> None:
        if not in_a_notebook and sys.__stderr__ and not sys.__stderr__.closed:
            sys.stderr = sys.__stderr__  # the app may have replaced it
            report()
        shutil.rmtree(folder, ignore_errors=True)

    caretaker.at_the_end = end
    if in_a_notebook:
        caretaker.after_a_run = report
