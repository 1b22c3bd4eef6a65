"""Lets an app that is a systemd service talk to systemd through the launcher.

systemd takes the launcher for the service's main process. By default it ignores `READY=1` and
watchdog pings from any other, and it marks the watchdog and any sockets that it hands over as being
for that process alone. So the app gets a notification socket of ours, and we repeat what it sends.
"""

import os
import secrets
import socket
import struct
from contextlib import suppress

_MARKED_FOR_THE_MAIN_PROCESS = ("LISTEN_PID", "WATCHDOG_PID")
_LARGEST_MESSAGE = 65_536
_ROOM_FOR_DESCRIPTORS = 4096


def hand_over_to_this_child() -> None:
    """Call it in the app's process, just before `exec`."""
    for name in _MARKED_FOR_THE_MAIN_PROCESS:
        if os.environ.get(name) == str(os.getppid()):
            os.environ[name] = str(os.getpid())


class NotificationRelay:
    """It does nothing unless systemd is listening."""

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}
        target = os.environ.get("NOTIFY_SOCKET", "")
        self._target = f"\0{target[1:]}" if target.startswith("@") else target
        if target.startswith(("@", "/")):
            name = f"holopool-notify-{secrets.token_hex(8)}"
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            self._socket.bind(f"\0{name}")
            self.environment["NOTIFY_SOCKET"] = f"@{name}"

    def pass_on(self) -> None:
        while self.environment:
            try:
                text, extras, _, _ = self._socket.recvmsg(
                    _LARGEST_MESSAGE, _ROOM_FOR_DESCRIPTORS, socket.MSG_DONTWAIT
                )
            except BlockingIOError:
                return
            data = {kind: value for _, kind, value in extras}
            _, user, _ = struct.unpack("iII", data[socket.SCM_CREDENTIALS])
            descriptors = data.get(socket.SCM_RIGHTS, b"")
            # Any local user can send to an abstract socket, and must not speak for the service.
            if user == os.getuid():
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] * bool(descriptors)
                with suppress(OSError):  # the app would not have heard of that either
                    self._socket.sendmsg([text], rights, socket.MSG_DONTWAIT, self._target)
            for (descriptor,) in struct.iter_unpack("i", descriptors):
                os.close(descriptor)

    def close(self) -> None:
        if self.environment:
            self.pass_on()
            self._socket.close()
