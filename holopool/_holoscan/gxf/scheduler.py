"""Keeps a threaded scheduler from ending a run while one of our conditions paces it.

With no `stop_on_deadlock_timeout`, such a scheduler stops the first time that it sees no operator
ready. Its view of the operators can be out of date, so it may stop with frames still to come, and
each pause gives it another chance to. A quiet moment must last a while to count as the end.
"""

from holopool._holoscan.gxf.entities import Entities

_PARAMETER, _MILLISECONDS = "stop_on_deadlock_timeout", 200


def tolerate_pauses(entities: Entities) -> None:
    for scheduler in entities.threaded_schedulers:
        if entities.context.integer(scheduler.id, _PARAMETER) == 0:
            entities.context.set_integer(scheduler.id, _PARAMETER, _MILLISECONDS)
