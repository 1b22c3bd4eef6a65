"""Chooses the back end, and lays an allocator out for the devices that this machine has."""

import logging

from holopool import _core
from holopool._config.heap_config import HeapConfig
from holopool._config.schemas import AllocatorSchema, Settings
from holopool._cudart import count_devices
from holopool._errors import CudaError, bad_parameter

_NO_GPU = ("cudaErrorNoDevice", "cudaErrorStubLibrary", "libcudart 12 or 13 was not found")
_NO_DRIVER = "cudaErrorInsufficientDriver"
_said: set[str] = set()


def config_for_this_machine(
    schema: AllocatorSchema, settings: Settings, logger: logging.Logger
) -> HeapConfig:
    backend, device = settings["backend"], settings["dev_id"] or 0
    count, reason = (0, "the back end is host") if backend == "host" else count_devices()
    if backend == "cuda" and not count:
        raise bad_parameter(
            "backend", f"backend is 'cuda', but {reason}; write backend: auto, or run with a GPU"
        )
    for key in ("dev_id", "managed_preferred_location"):
        number = settings.get(key)
        if isinstance(number, int) and number >= max(count, 1):
            known = f"the devices are 0 to {count - 1}" if count else reason
            raise bad_parameter(
                key, f"{key} is {number}, but there is no such device: {known}; write {key}: 0"
            )

    if not count and backend == "auto":
        if failure := _failure_of_the_driver():
            raise bad_parameter(
                "backend",
                f"a CUDA driver is installed, but cannot be used ({failure}). Repair or update it; "
                "`holopool doctor` says how. To run on system memory, write backend: host",
            )
        _say_once(logger, f"holopool uses system memory (the host back end), since {reason}")
    if not count:
        return schema.heap_config(settings, cuda=False)

    config = schema.heap_config(settings, cuda=True, memory_pools=_core.has_memory_pools(device))
    if config != schema.heap_config(settings, cuda=True):
        _say_once(logger, f"device {device} has no memory pools, so holopool uses plain cudaMalloc")
    return config


def _failure_of_the_driver() -> CudaError | None:
    """None on a machine with no GPU. With no driver at all, CUDA says that it is too old."""
    try:
        _core.device_count()
    except CudaError as error:
        has_no_driver = _NO_DRIVER in str(error) and not _core.driver_version()
        if not has_no_driver and not any(status in str(error) for status in _NO_GPU):
            return error
    return None


def _say_once(logger: logging.Logger, message: str) -> None:
    if message not in _said:
        _said.add(message)
        logger.warning(message)
