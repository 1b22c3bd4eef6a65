"""Adds to the results who first failed, waited, or took memory late. `--fail-on` judges that."""

from holopool import _core
from holopool._holders import holder_name
from holopool._supervisor.results import Incident, ProcessResult
from holopool._supervisor.run import Subscriber


class IncidentReader(Subscriber):
    def add_results(self, result: ProcessResult) -> None:
        result.incidents = [
            Incident(
                each.type.name.replace("_", "-"),
                holder_name(each.label),
                each.frame,
                each.line or None,
                each.count,
                each.size or None,
                each.memory.name,
            )
            for each in _core.incidents()
        ]
