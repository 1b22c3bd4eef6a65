"""Keeps a threaded scheduler from ending a run while one of our conditions paces it.

With no `stop_on_deadlock_timeout`, such a scheduler stops the first time that it sees no operator
ready. Its view of the operators can be out of date, so it may stop with frames still to come, and
each pause gives it another chance to. A quiet moment must last a while to count as the end.
"""

from typing import Any

from holopool._holoscan.gxf.components import Context

from holoscan.schedulers import EventBasedScheduler, MultiThreadScheduler

_PARAMETER, _MILLISECONDS = "stop_on_deadlock_timeout", 200


def tolerate_pauses(fragment: Any, context: Context) -> None:
    scheduler = fragment.scheduler()
    is_threaded = isinstance(scheduler, EventBasedScheduler | MultiThreadScheduler)
    if is_threaded and context.integer_parameter(scheduler.gxf_cid, _PARAMETER) == 0:
        context.set_integer_parameter(scheduler.gxf_cid, _PARAMETER, _MILLISECONDS)
