"""Starts an app as `python` itself would, and gathers its results however it ends."""

import argparse
import ctypes
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holopool._app.options import Options
from holopool._errors import ConfigError
from holopool._report.results import ProcessResult, read_results

_SHIELD = "\0"  # no real argument has one
_FLAGS = (
    "-h",
    "--help",
    "--json",
    "--no-libraries",
    "--sanitize",
)  # our options that take no value
_PASSED_ON = {
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")
}
_SET_PARENT_DEATH_SIGNAL = 1


@dataclass(frozen=True)
class Outcome:
    status: int  # negative if a signal ended it
    results: list[ProcessResult]

    @property
    def code(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    def end_as_it_did(self) -> int:
        if self.status < 0:
            sys.stdout.flush()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the app's core is the one to keep
            if -self.status != signal.SIGKILL:
                signal.signal(-self.status, signal.SIG_DFL)
            signal.raise_signal(-self.status)
        return self.code


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script", metavar="app.py", help="or all else that python takes: a folder, a zip, -m module"
    )
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="passed on to the app"
    ).required = False


def shield_the_apps_arguments(words: Sequence[str]) -> list[str]:
    """From the first word that is not one of our options on, argparse must see no option."""
    at = 1  # after the command's name
    while at < len(words) and re.match(r"--.|-h$", words[at]):
        is_flag = "=" in words[at] or any(flag.startswith(words[at]) for flag in _FLAGS)
        at += 1 if is_flag else 2
    apps = list(words[at:])
    if apps[:1] == ["--"]:  # it ends our options. Any later one is the app's, as under Python
        del apps[0]
    return [*words[:at], *(_SHIELD + each for each in apps)]


def arguments_of(command: argparse.Namespace) -> list[str]:
    return [each.removeprefix(_SHIELD) for each in (command.script, *command.arguments)]


def launch(command: argparse.Namespace, metrics_port: str | None = None, **options: Any) -> Outcome:
    arguments = arguments_of(command)
    _check(arguments)
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="holopool-", ignore_cleanup_errors=True)
        )
        if metrics_port is not None:
            from holopool._report.metrics import serve_metrics  # slow to import

            stack.callback(serve_metrics(metrics_port, Path(folder)))
        asked = Options(folder, os.getpid(), arguments=shlex.join(arguments), **options)
        status = _run(
            [sys.executable, *arguments], os.environ | asked.as_environment(), command.json
        )
        return Outcome(status, read_results(Path(folder)))


def _check(arguments: Sequence[str]) -> None:
    if not arguments[0].startswith("-"):
        try:
            os.stat(arguments[0])
        except OSError as error:
            hint = "; leave that word out" if re.fullmatch(r"python[\d.]*", arguments[0]) else ""
            raise ConfigError(f"cannot read {arguments[0]}: {error.strerror}{hint}") from None
    words = iter(arguments)
    for each in words:
        if re.fullmatch(r"-[bBdiOPqsuvx]*[EIS][A-Za-z]*", each):
            raise ConfigError(f"{each} hides holopool; leave it out, or call holopool.install()")
        if each in ("-W", "-X"):
            next(words, None)
        elif not re.fullmatch(r"-[bBdiOPqsuvx]+|-[WX].+", each):
            return


def _run(command: Sequence[str], environment: dict[str, str], keeps_stdout_clear: bool) -> int:
    def prepare() -> None:
        _die_with_the_launcher()
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)

    awaited = {*_PASSED_ON, signal.SIGCHLD}
    received: list[int] = []
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        stdout = 2 if keeps_stdout_clear else None
        app = subprocess.Popen(
            command, env=environment, stdout=stdout, close_fds=False, preexec_fn=prepare
        )
        # NumPy's threads do not block signals, so a handler takes them in place of sigwait.
        handlers = {
            each: signal.signal(each, lambda number, _: received.append(number))
            for each in _PASSED_ON
        }
        witness = _Witness()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
    try:
        while True:
            try:
                return app.wait(0.02)
            except subprocess.TimeoutExpired:
                while received:
                    to_the_group = witness.also_got(number := received.pop(0))
                    if not to_the_group or os.getpgid(app.pid) != os.getpgrp():
                        app.send_signal(number)
    finally:
        witness.leave()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _die_with_the_launcher() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class _Witness:
    """A signal to our whole group, such as Ctrl-C, has reached the app and must not be sent again.

    This is another member of that group, on which such signals stay pending.
    """

    def __init__(self) -> None:
        self._process, self._pending = self._start(), 0

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        def prepare() -> None:
            _die_with_the_launcher()
            signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)

        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(["/bin/cat"], preexec_fn=prepare, **pipes)

    def also_got(self, number: int) -> bool:
        time.sleep(0.01)
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
        if pending:
            self.leave()
            self._process = self._start()
        pending, bit = pending | self._pending, 1 << (number - 1)
        self._pending = pending & ~bit
        return bool(pending & bit)

    def leave(self) -> None:
        with self._process:
            self._process.kill()
