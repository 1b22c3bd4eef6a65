"""Checks the options that `run` and `install` share, before the app starts."""

import os
from pathlib import Path
from typing import Any

from holopool._config.matching import read_entries
from holopool._config.sizes import KB, format_size, parse_size
from holopool._errors import ConfigError
from holopool._outputs import check_output
from holopool._supervisor.budget import read_budget
from holopool._trace.writer import MAGIC, spare_file_of

_SMALLEST_RING = 4 * KB
FilePath = str | os.PathLike[str]


def size_options(config: FilePath | None, budget: object) -> dict[str, Any]:
    if config is not None:
        path = _file_name("config", config, "tuned.yaml")
        if path.is_fifo():
            raise ConfigError(f"{path} is a pipe, and each process reads the config; save it first")
        read_entries(path)
    return {
        "config": config and os.path.abspath(config),
        "budget": None if budget is None else read_budget(budget),
    }


def trace_options(trace: FilePath | None, limit: Any, last: Any) -> dict[str, Any]:
    most = parse_size(limit if last is None else last)
    if trace is None:
        if last is not None:
            raise ConfigError(
                "trace-last has no trace to keep; name its file with --trace, or trace="
            )
        return {}
    path = _file_name("trace", trace, "run.trace")
    check_output(path, MAGIC)
    if last is not None:
        if most < _SMALLEST_RING:
            raise ConfigError(f'trace-last is {format_size(most)}; give at least "4KB"')
        if path.exists() and not path.is_file():
            raise ConfigError(
                f"trace-last replaces its file, and {path} is not a plain file; name one"
            )
        check_output(spare_file_of(path.resolve()), MAGIC)
    keeps_latest = last is not None
    return {"trace": os.path.abspath(path), "trace_limit": most, "trace_keeps_latest": keeps_latest}


def _file_name(option: str, value: object, example: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f'{option} is {value!r}; give the name of a file, such as "{example}"')
    return Path(value)
