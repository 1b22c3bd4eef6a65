"""Work that a tick or a thread hands to another thread.

The worker may be given the caller's arrays, and so never take a buffer itself. Its streams are tied
to the caller, but only for the blocks that were live at that moment. So a background thread holds
up no later frame.
"""

import functools
import gc
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from holopool import _core
from holopool._supervisor import patches

_Call = Callable[..., Any]
_ATTRIBUTE = "_holopool_work"
_MOST_CALLERS = 16


@functools.cache
def wrap_functions() -> None:
    """Only a pool of GPU memory needs this, so other programs' threads are left alone."""
    if not patches.WORKER_THREADS.is_allowed:
        return
    gc.callbacks.append(_core.note_collection)
    wrap = patches.WORKER_THREADS.wrap
    wrap(threading.Thread, "start", _start)
    wrap(ThreadPoolExecutor, "submit", _submit)
    wrap(queue.Queue, "put", _put)
    wrap(queue.Queue, "get", _get)


def _submit(call: _Call, executor: Any, work: _Call, /, *arguments: Any, **options: Any) -> Any:
    if task := _core.hand_over_work():
        work = functools.partial(_work_on, task, work)
    return call(executor, work, *arguments, **options)


def _start(call: _Call, thread: Any) -> None:
    if thread.ident is None and "run" not in vars(thread) and (task := _core.hand_over_work()):

        def run() -> None:
            del thread.run  # so that `thread.run` is the class's own method again
            _work_on(task, thread.run)

        thread.run = run
    call(thread)


def _put(call: _Call, items: Any, /, *arguments: Any, **options: Any) -> None:
    """A queue keeps only each caller's latest handover, which covers that caller's earlier ones."""
    if task := _core.hand_over_work():
        tasks = vars(items).setdefault(_ATTRIBUTE, {})
        tasks[task.caller] = task
        for caller in list(tasks)[:-_MOST_CALLERS]:
            tasks.pop(caller, None)
    call(items, *arguments, **options)


def _get(call: _Call, items: Any, /, *arguments: Any, **options: Any) -> Any:
    item = call(items, *arguments, **options)
    for task in list(vars(items).get(_ATTRIBUTE, {}).values()):
        task.begin()
    return item


def _work_on(task: _core.HandedWork, work: _Call, /, *arguments: Any, **options: Any) -> Any:
    task.begin()
    try:
        return work(*arguments, **options)
    finally:
        task.end()
