"""Starts an app as `python` or a shell would, and gathers its results however it ends."""

import argparse
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holopool._cli import systemd
from holopool._cli.programs import command_for_a_program, gaps_in_a_script
from holopool._cli.signals import SignalRelay, die_with_the_launcher
from holopool._cli.survivors import surviving_processes
from holopool._errors import ConfigError
from holopool._report.verdict import Ending, Verdict, judge
from holopool._supervisor.channel import Collector, signals_blocked
from holopool._supervisor.options import Options
from holopool._supervisor.results import ProcessResult, Results

_SHIELD = "\0"  # put before each of the app's arguments. No real argument has one
# Our options that take no value.
_FLAGS = ("-h", "--help", "--json", "--no-libraries", "--sanitize")
_POLL_SECONDS = 0.02
_FAULTS_OF_CHILDREN = 8  # `cminflt`, among the fields of /proc/PID/stat that follow the name


@dataclass(frozen=True)
class Outcome:
    status: int  # negative if a signal ended it
    options: Options
    results: Results
    started_children: bool
    survivors: Sequence[int]

    @property
    def code(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    def judge(self) -> Verdict:
        ending = Ending(not self.status, self.started_children, self.survivors)
        return judge(self.results, self.options, ending)

    def end_as_it_did(self) -> int:
        """Die of the signal that killed the app, if one did. Otherwise return its exit code."""
        if self.status < 0:
            sys.stdout.flush()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the app's core is the one to keep
            if -self.status != signal.SIGKILL:
                signal.signal(-self.status, signal.SIG_DFL)
            signal.raise_signal(-self.status)
        return self.code


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script",
        metavar="app.py",
        help="or an executable, a shell script, or all that python takes, such as -m module",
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


def launch(
    command: argparse.Namespace,
    metrics_port: str | None = None,
    on_result: Callable[[ProcessResult], None] | None = None,
    **options: Any,
) -> Outcome:
    arguments = [each.removeprefix(_SHIELD) for each in (command.script, *command.arguments)]
    if (program := command_for_a_program(arguments)) is None:
        _check(arguments)
    with ExitStack() as stack:
        collector = stack.enter_context(closing(Collector(on_result)))
        if metrics_port is not None:
            from holopool._report.metrics import serve_metrics  # slow to import

            with signals_blocked():  # or a client that hangs up would send the app a SIGPIPE
                stack.callback(serve_metrics(metrics_port, collector.results))
        asked = Options(
            collector.address,
            os.getpid(),
            bool(program),
            arguments=shlex.join(arguments),
            **options,
        )
        status, started_children = _run(
            program or [sys.executable, *arguments], asked, collector, command.json
        )
        survivors = surviving_processes(collector.address) if asked.guarantees else []
        gaps = gaps_in_a_script(arguments[0]) if program else []
        unseen = [ProcessResult(0, is_final=True, coverage_gaps=gaps)] if gaps else []
        return Outcome(status, asked, collector.results(*unseen), started_children, survivors)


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


def _run(
    command: Sequence[str], options: Options, collector: Collector, keeps_stdout_clear: bool
) -> tuple[int, bool]:
    """Returns the app's status, and whether it ran other processes."""
    environment = options.as_environment()
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())

    # With SIGCHLD ignored, Linux would discard the app's exit code.
    usual_child_handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def prepare() -> None:
        signal.signal(signal.SIGCHLD, usual_child_handler)
        die_with_the_launcher()
        os.environ.update(environment | notifications.environment)
        systemd.hand_over_to_this_child()
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)

    with ExitStack() as stack:
        notifications = stack.enter_context(closing(systemd.NotificationRelay()))
        with signals_blocked():  # until there is an app to pass them on to
            stdout = 2 if keeps_stdout_clear else None
            try:
                app = subprocess.Popen(command, stdout=stdout, close_fds=False, preexec_fn=prepare)
            except OSError as error:  # as for a script whose first line names a missing shell
                raise ConfigError(f"cannot start {command[0]}: {error.strerror}") from None
            signals = stack.enter_context(closing(SignalRelay(app)))
        collector.start()
        while not os.waitid(os.P_PID, app.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(_POLL_SECONDS)
            signals.pass_on()
            notifications.pass_on()
        # Until the app is reaped, Linux still has the page faults of the children that it ran.
        fields = Path(f"/proc/{app.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return app.wait(), int(fields[_FAULTS_OF_CHILDREN]) > 0
