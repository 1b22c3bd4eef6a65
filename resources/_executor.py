"""Keeps an app that is never run from changing what SIGTERM does.

Our constructors make the app's executor, which the stock ones leave to `run()`. When Holoscan
destroys an executor's context it first installs its signal handlers, for good, and they swallow
SIGTERM. So until the app runs, destroying that context is our job.
"""

import ctypes
import signal
import sys
from typing import Any

from holopool._cudart import loaded_path

_ATTRIBUTE = "_holopool_unrun_executor"
_HANDLERS = "_ZN8holoscan13SignalHandler"


class _UnrunExecutor:
    def __init__(self, executor: Any) -> None:
        self.executor = executor
        self._finalizing = sys.is_finalizing
        self._library = ctypes.CDLL(loaded_path("libholoscan_core.so"))

    def __del__(self) -> None:
        if self.executor is None:
            return
        context, self.executor.context_uint64 = ctypes.c_void_p(self.executor.context_uint64), 0
        if not self._finalizing():
            self._forget_handlers(context)
            self._library.GxfContextDestroy(context)

    def _forget_handlers(self, context: ctypes.c_void_p) -> None:
        """A run may have registered them, and then failed before it started any allocator."""
        installed = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
            ("PyOS_getsig", ctypes.pythonapi)
        )
        theirs = ctypes.cast(self._library[f"{_HANDLERS}20static_handle_signalEi"], ctypes.c_void_p)
        for number in (signal.SIGINT, signal.SIGTERM):
            if installed(number) == theirs.value:
                self._library[f"{_HANDLERS}25unregister_signal_handlerEPvi"](context, number)


def take_executor_until_it_runs(fragment: Any) -> None:
    if _ATTRIBUTE not in vars(fragment):
        vars(fragment)[_ATTRIBUTE] = _UnrunExecutor(fragment.executor)


def leave_executor_to_its_app(fragment: Any) -> None:
    if unrun := getattr(fragment, _ATTRIBUTE, None):
        unrun.executor = None
