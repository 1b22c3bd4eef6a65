"""The samples' scheduler, and times as their configs write them."""

from typing import Any

from holoscan.schedulers import EventBasedScheduler, GreedyScheduler, MultiThreadScheduler


def make_scheduler(app: Any, name: str) -> Any:
    if name == "greedy":
        return GreedyScheduler(app)
    # Without the timeout, these can take a moment's quiet for the end of the run.
    options = {"worker_thread_number": 4, "stop_on_deadlock_timeout": 200}
    if name == "multi_thread":
        return MultiThreadScheduler(app, check_recession_period_ms=0.2, **options)
    if name == "event_based":
        return EventBasedScheduler(app, **options)
    raise ValueError(f"scheduler is {name!r}; write greedy, multi_thread or event_based")


def seconds(time: float | str) -> float:
    """From a number of seconds, or from text such as "5ms" or "1s"."""
    text = str(time)
    return float(text[:-2]) / 1000 if text.endswith("ms") else float(text.removesuffix("s"))
