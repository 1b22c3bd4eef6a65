"""How long a condition has been saying no, and when it is to be asked again."""

from collections.abc import Callable
from dataclasses import dataclass

SECOND = 1_000_000_000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 100_000, 10_000_000  # nanoseconds


@dataclass
class Refused(Exception):
    """A reservation was not filled."""

    size: int
    is_hopeless: bool
    is_pending: bool
    raise_in_words: Callable[[], None]


@dataclass
class Standstill:
    time: int = 0
    progress: int | None = None

    def note(self, progress: int | None) -> None:
        if progress is None or progress != self.progress:
            self.time, self.progress = 0, progress


class Refusals:
    """WAIT would be taken for a deadlock, and finished GPU work sends no event: so a timer."""

    def __init__(self) -> None:
        self._first = 0
        self.latest: int | None = None

    def add(self, now: int) -> int:
        """Returns the wait since the one before. A long gap was spent on something else."""
        earlier, self.latest = self.latest, now
        if earlier is None:
            self._first = earlier = now
        return min(now - earlier, 5 * _LONGEST_PAUSE)

    def retry_time(self, now: int) -> int:
        return now + min(max((now - self._first) // 8, _SHORTEST_PAUSE), _LONGEST_PAUSE)
