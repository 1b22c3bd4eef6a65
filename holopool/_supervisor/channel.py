"""Carries results from each process of an app to the one that reports them.

Results must survive whatever the app does: it may be killed, close every descriptor, or have its
temporary folder emptied. So there are no files. The collector listens on a Unix socket in Linux's
abstract namespace, and a process connects anew for each message. A message has all of that
process's results so far, and replaces its last one.

Any local user can connect to such a socket, so a message begins with a secret that only the app's
environment has. An *address* is the socket's name and that secret. A message is one line with the
secret and the sender's id, and then JSON. native/preload/preload.cpp also writes one.
"""

import _thread
import os
import secrets
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from holopool import _core
from holopool._supervisor.results import ProcessResult, Results

_TIMEOUT = 5  # seconds, for one connection
_CLAIM = b"claim\n"  # in place of a sender's id


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread that is started inside this block never has a signal delivered to it."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def start_hidden_thread(work: Callable[[], None]) -> None:
    """The app does not see this thread in `threading`, and its signals never land on it."""

    def work_as_an_idle_thread() -> None:
        _core.add_idle_threads(1)
        try:
            work()
        finally:
            _core.add_idle_threads(-1)

    with signals_blocked():
        _thread.start_new_thread(work_as_an_idle_thread, ())


def is_reachable(address: str) -> bool:
    return _core.send_to_socket(address.partition(" ")[0], b"")


def claim_to_be_the_app(address: str) -> bool:
    """True for the first process that asks."""
    name, _, secret = address.partition(" ")
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2 * _TIMEOUT)
        connection.connect(f"\0{name}")
        connection.sendall(f"{secret} ".encode() + _CLAIM, socket.MSG_NOSIGNAL)
        return bool(connection.recv(1))
    return False


def send(address: str, sender: str, result: ProcessResult) -> None:
    """If this fails, the collector finds that the process's last results are not final."""
    name, _, secret = address.partition(" ")
    _core.send_to_socket(name, f"{secret} {sender}\n".encode() + result.encode() + b"\n")


class Collector:
    def __init__(self, on_result: Callable[[ProcessResult], None] | None = None) -> None:
        self._on_result = on_result  # it is called on the collector's own thread
        name, self._secret = f"holopool-{secrets.token_hex(8)}", secrets.token_hex(16)
        self.address, self._socket_name = f"{name} {self._secret}", f"\0{name}".encode()
        self._latest: dict[bytes, bytes | None] = {}  # by sender. None until one comes whole
        self._is_claimed = False
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(None)
        self._listener.bind(self._socket_name)
        self._listener.listen(socket.SOMAXCONN)
        os.register_at_fork(after_in_child=self._close_in_a_child)

    def start(self) -> None:
        start_hidden_thread(self._serve)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which wakes the thread
        self._listener.close()

    def results(self, *own: ProcessResult) -> Results:
        """All that had been sent before this call. Senders' ids sort by when they began."""
        is_up_to_date = self._catch_up()
        messages = [self._latest[sender] for sender in sorted(self._latest)]
        processes = [ProcessResult.decode(each) for each in messages if each]
        if None in messages or not is_up_to_date:
            gap = "the results of a process of the app did not arrive"
            processes.append(ProcessResult(0, is_final=True, coverage_gaps=[gap]))
        return Results([*own, *processes])

    def _catch_up(self) -> bool:
        """Connections are served in order, so once ours is closed, all earlier ones were read."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2 * _TIMEOUT)
            connection.connect(self._socket_name)
            connection.shutdown(socket.SHUT_WR)
            return not connection.recv(1)
        return False

    def _serve(self) -> None:
        while self._still_owns_its_socket():
            try:
                with self._listener.accept()[0] as connection:
                    self._receive(connection)
            except OSError:  # under `install`, the app may have used up every descriptor
                time.sleep(0.05)

    def _receive(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT)
        with connection.makefile("rb") as lines:
            secret, _, sender = lines.readline(256).partition(b" ")
            if not secrets.compare_digest(secret, self._secret.encode()):
                return
            if sender == _CLAIM:
                connection.sendall(b"" if self._is_claimed else b"!", socket.MSG_NOSIGNAL)
                self._is_claimed = True
            else:
                self._latest.setdefault(sender, None)
                if (message := lines.readline()).endswith(b"\n"):
                    self._latest[sender] = message
                    if self._on_result:
                        self._on_result(ProcessResult.decode(message))

    def _still_owns_its_socket(self) -> bool:
        """Under `install`, the app may have closed our descriptor and reused its number."""
        with suppress(OSError):
            if self._listener.getsockname() == self._socket_name:
                return True
        self._listener.detach()
        return False

    def _close_in_a_child(self) -> None:
        """Otherwise a forked child would keep the socket open after we exit, with no reader."""
        if self._still_owns_its_socket():
            self._listener.close()
