"""Passes the launcher's signals on to the app, so that it behaves as if it had been started alone.

A signal that was sent to our whole process group, as Ctrl-C is, has reached the app already and
must not be sent again. Linux does not say how a signal was addressed, so a *witness* tells us: an
idle process in the same group, on which group signals stay pending.
"""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

# The first two cannot be caught, and SIGCHLD is about the launcher's own children.
_PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SET_PARENT_DEATH_SIGNAL = 1


def die_with_the_launcher() -> None:
    """Call it in a child. It stands in for passing SIGKILL on."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class SignalRelay:
    """Make it with all signals blocked, straight after the app has been started."""

    def __init__(self, app: subprocess.Popen[bytes]) -> None:
        self._app = app
        self._received: list[int] = []
        self._is_asked_to_stop = False
        # NumPy's threads do not block signals, so handlers take them in place of sigwait.
        self._earlier_handlers = {
            each: signal.signal(each, lambda number, _: self._received.append(number))
            for each in _PASSED_ON
        }
        self._witness = _Witness()

    def pass_on(self) -> None:
        while self._received:
            number = self._received.pop(0)
            was_for_the_group = self._witness.also_got(number)
            if not was_for_the_group or os.getpgid(self._app.pid) != os.getpgrp():
                os.kill(self._app.pid, number)  # the app has not been reaped, so the id is its own
            if number in _STOPS or number == signal.SIGCONT:
                self._is_asked_to_stop = number in _STOPS
        # After Ctrl-Z, the shell takes the terminal back only once the launcher has stopped too.
        if self._is_asked_to_stop and self._has_the_app_stopped():
            self._is_asked_to_stop = False
            signal.raise_signal(signal.SIGSTOP)

    def _has_the_app_stopped(self) -> bool:
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        change = os.waitid(os.P_PID, self._app.pid, flags)
        return change is not None and change.si_code == os.CLD_STOPPED

    def close(self) -> None:
        self._witness.leave()
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _Witness:
    def __init__(self) -> None:
        self._process, self._pending = self._start(), 0

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        def prepare() -> None:
            die_with_the_launcher()
            signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)

        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(["/bin/cat"], preexec_fn=prepare, **pipes)

    def also_got(self, number: int) -> bool:
        time.sleep(0.01)  # the kernel signals a group's members one at a time
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
        if pending:  # only a new witness has none pending
            self.leave()
            self._process = self._start()
        pending, bit = pending | self._pending, 1 << (number - 1)
        self._pending = pending & ~bit
        return bool(pending & bit)

    def leave(self) -> None:
        with self._process:
            self._process.kill()
