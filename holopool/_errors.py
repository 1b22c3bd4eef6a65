"""The exceptions that holopool raises."""

from collections.abc import Mapping
from typing import Any

from holopool import _core


class ConfigError(ValueError):
    """A parameter, a size or a config file is wrong. The message says what to write instead."""

    _key = ""  # the parameter at fault, by which a reader of YAML finds the line


def bad_parameter(key: str, message: str) -> ConfigError:
    error = ConfigError(message)
    error._key = key
    return error


class InvalidBufferError(ValueError):
    """A buffer or address was freed already, is not ours, or does not hold the range asked for."""


class ClosedError(InvalidBufferError):
    """The allocator is closed."""


class CudaError(RuntimeError):
    """A CUDA call failed. The allocator stays usable."""


class CaptureError(CudaError):
    """The request cannot be served while a CUDA graph is being captured."""


class OutOfMemoryError(MemoryError):
    """A request did not fit. Sizes are in bytes, and describe the kind of memory asked for."""

    _can_never_fit = False  # no wait would help
    _over_budget = False  # no other allocator may serve it

    def __init__(
        self,
        message: str,
        *,
        pool: str,
        memory: str,
        requested: int,
        in_use: int,
        pending: int,
        idle: int,
        limit: int | None,
        holders: Mapping[str, int],
        cause: str,
        fix: str | None,
    ) -> None:
        super().__init__(message)
        self.pool = pool
        self.memory = memory
        self.requested = requested
        self.in_use = in_use
        self.pending = pending
        self.idle = idle
        self.limit = limit
        self.holders = dict(holders)
        self.cause = cause
        self.fix = fix

    def __reduce__(self) -> tuple[Any, ...]:
        # The subclass that is also CuPy's error cannot be imported, so it is pickled as this class.
        kind = OutOfMemoryError if type(self).__module__ == "holopool" else type(self)
        return blank_error, (kind, *self.args), vars(self)


def blank_error(error_type: type[BaseException], *arguments: object) -> BaseException:
    """An error that has not been through its constructor."""
    error = error_type.__new__(error_type)
    error.args = arguments
    return error


_core.set_faults(
    {
        _core.Fault.invalid_buffer: InvalidBufferError,
        _core.Fault.closed: ClosedError,
        _core.Fault.cuda: CudaError,
        _core.Fault.capture: CaptureError,
        _core.Fault.interrupted: KeyboardInterrupt,
        _core.Fault.config: ConfigError,
    }
)
