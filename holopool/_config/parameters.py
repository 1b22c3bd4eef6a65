"""Reads single parameter values. Each reader raises a ConfigError that ends in what to write."""

import difflib
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from holopool._config.kinds import to_kind
from holopool._config.sizes import no_unit, read_size, shown, type_name, whole_number
from holopool._core import Kind
from holopool._errors import ConfigError, bad_parameter

Reader: TypeAlias = Callable[[Any], Any]


def read_parameter(key: str, value: object, readers: Mapping[str, Reader]) -> Any:
    if key not in readers:
        raise bad_parameter(key, f"unknown key {shown(key)}; {suggest(key, readers)}")
    try:
        return readers[key](value)
    except ConfigError as error:
        raise bad_parameter(key, f"{key} is {shown(value)}: {error}") from None


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(word[:100].lower(), list(known), 1, cutoff)
    return matches[0] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    match = nearest(word, names)
    return f"did you mean {match!r}?" if match else f"use one of: {', '.join(names[:30])}"


def size_with_unit(value: object, *, allow_zero: bool = True) -> int:
    number = whole_number(value)
    if number is not None and 0 < number < 2**64:
        raise no_unit(number)
    return read_size(value, allow_zero=allow_zero)


def max_size(value: object) -> int:
    return size_with_unit(value, allow_zero=False)


def block_size(value: object) -> int:
    return read_size(value, allow_zero=False)


def integer(least: int, most: int = 2**31) -> Reader:
    def read(value: object) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*0\d+\s*", value):
            raise ConfigError("a leading zero may mean octal or decimal; leave it out")
        digits = isinstance(value, str) and re.fullmatch(r"\s*[-+]?[0-9]{1,20}\s*", value)
        number = int(digits[0]) if digits else whole_number(value)
        if number is None or not least <= number <= most:
            raise ConfigError(f"write a whole number from {least} to {most}")
        return number

    return read


def _real(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def seconds(value: object) -> float:
    scale = 1.0
    if isinstance(value, str) and (match := re.fullmatch(r"(.*?)(m?s)", value.strip().lower())):
        value, scale = match[1], 0.001 if match[2] == "ms" else 1.0
    if not _real(value) >= 0:
        raise ConfigError('write a number of seconds, 0 or more, such as 1.5 or "200ms"')
    return _real(value) * scale


def fraction(value: object) -> float:
    if not 0 <= _real(value) <= 1:
        raise ConfigError("write a number from 0 to 1, such as 0.8")
    return _real(value)


def flag(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | bool) else None
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise ConfigError("write true or false")
    return word in ("true", "yes", "on")


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"it is {type_name(value)}; write text, in quotes")
    return value


def names(value: object) -> list[str]:
    return [text(each) for each in (value if isinstance(value, list | tuple) else [value])]


def choice(*options: str) -> Reader:
    def read(value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else None
        if word not in options:
            raise ConfigError(f"write one of: {', '.join(options)}")
        return word

    return read


def storage_type(value: object) -> str:
    try:
        return Kind(to_kind(value)).name
    except ConfigError:
        raise ConfigError("write pinned (0), device (1), system (2) or managed (3)") from None


def location(value: object) -> str | int:
    try:
        return str(choice("device", "host")(value))
    except ConfigError:
        try:
            return int(integer(0)(value))
        except ConfigError:
            raise ConfigError("write device, host, or the number of a device") from None
