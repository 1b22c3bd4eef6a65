"""`holopool.results`, which gives a test or a notebook the data that `run --json` prints."""

import json
from dataclasses import replace
from typing import Any

from holopool._errors import ConfigError
from holopool._supervisor.results import Results
from holopool._supervisor.supervisor import supervisor


def results() -> dict[str, Any]:
    """This process's results so far, as `holopool run --json` gives them, with no exit code.

    It needs `holopool run` or `holopool.install()`. Leaks are judged when a run ends.
    """
    from holopool._report.summary import summary_as_json  # slow to import
    from holopool._report.verdict import judge

    options = supervisor.options
    if not options.is_whole_app:
        raise ConfigError(
            "nothing is being measured; call holopool.install() first, or start this program with "
            "`holopool run`"
        )
    so_far = supervisor.results()
    everything = Results([replace(so_far, is_the_app=True, is_final=not so_far.is_running)])
    # A check that the run so far is too short for says nothing against these figures.
    verdict = judge(everything, replace(options, fail_on=()), None)
    data: dict[str, Any] = json.loads(json.dumps(summary_as_json(everything, options, verdict)))
    return data
