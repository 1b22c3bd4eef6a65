"""Keeps an app that is never run from changing what SIGTERM does.

Our constructors make the app's executor, which the stock ones leave to `run()`. When Holoscan
destroys an executor's context it first installs its signal handlers, for good, and they swallow
SIGTERM. So the context of an app that never ran is left behind. It takes under 1 MB, and there is
no safe moment for us to destroy it: Python may drop our object before or after the app's C++ half.
"""

import ctypes
import signal
from typing import Any

from holopool._cudart import loaded_path

_HANDLERS = "_ZN8holoscan13SignalHandler"


class UnrunExecutor:
    def __init__(self, executor: Any) -> None:
        self.executor = executor
        library = ctypes.CDLL(loaded_path("libholoscan_core.so"))
        pointer, number = ctypes.c_void_p, ctypes.c_int
        self._handler_of = ctypes.PYFUNCTYPE(pointer, number)(("PyOS_getsig", ctypes.pythonapi))
        self._holoscans_handler = ctypes.cast(
            library[f"{_HANDLERS}20static_handle_signalEi"], pointer
        ).value
        name = f"{_HANDLERS}25unregister_signal_handlerEPvi"
        self._unregister = ctypes.CFUNCTYPE(None, pointer, number)((name, library))

    def leave_to_its_app(self) -> None:
        self.executor = None

    def __del__(self, signals: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM)) -> None:
        if self.executor is None:
            return
        context, self.executor.context_uint64 = self.executor.context_uint64, 0
        for each in signals:  # a run may have registered handlers, and failed before it started
            if self._handler_of(each) == self._holoscans_handler:
                self._unregister(context, each)
