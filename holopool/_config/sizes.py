"""Sizes as people write and read them. Units are powers of 1024, as in Holoscan."""

import math
import operator
import re
import reprlib
import warnings
from decimal import Decimal
from fractions import Fraction
from typing import SupportsIndex

import numpy as np

from holopool._errors import ConfigError

KB, MB, GB, TB = (1024**power for power in range(1, 5))
LARGEST_SIZE = 2**62

_UNITS = {"B": 1, "KB": KB, "MB": MB, "GB": GB, "TB": TB}
_SPELLINGS = {"b": 1, "byte": 1, "bytes": 1} | {
    unit[0].lower() + ending: scale
    for unit, scale in _UNITS.items()
    for ending in ("", "b", "i", "ib")
    if scale > 1
}
_SIZE = re.compile(r"([-+]?)((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)? ?(.*)", re.ASCII)
_LONGEST_SPELLING = 100
_EXAMPLE = 'write a size such as "512MB"'


def parse_size(size: str | SupportsIndex) -> int:
    """The bytes in a size such as "512MB". An integer is a number of bytes."""
    try:
        return read_size(size)
    except ConfigError as error:
        raise ConfigError(f"{shown(size)} is not a valid size: {error}") from None


def read_size(size: object, *, allow_zero: bool = True, keeps_decimals: bool = False) -> int:
    """As `parse_size`, with an error that leaves it to the caller to say whose size it was."""
    if isinstance(size, str):
        used, written = _read_text(size)
        used = written if keeps_decimals else used
    elif (number := whole_number(size)) is not None:
        used = written = number
    else:
        raise ConfigError(f"it is {type_name(size)}; {_EXAMPLE}")

    if written < 0:
        raise ConfigError(f"it is negative; {_EXAMPLE}")
    if written > LARGEST_SIZE:
        raise ConfigError(f"it is too large; the largest is {spell_size(LARGEST_SIZE)}")
    if not used and not allow_zero:
        if written:
            raise ConfigError(
                f'its decimal part is dropped, leaving 0; write "{spell_size(written)}"'
            )
        raise ConfigError(f"it is 0, so nothing would fit; {_EXAMPLE}")
    if used != written:
        warnings.warn(
            f"{shown(size)} is read as {spell_size(used)} ({used} bytes), since Holoscan drops the "
            f'decimal part; write "{spell_size(written)}" to get all of it',
            stacklevel=3,
        )
    return used


def whole_number(value: object) -> int | None:
    """The value, if it is an integer of any type but bool."""
    if isinstance(value, bool | np.bool_) or not isinstance(value, SupportsIndex):
        return None
    try:
        return int(operator.index(value))
    except TypeError:
        return None


def _read_text(size: str) -> tuple[int, int]:
    """The size that is used, and the size that was written, which may have a decimal part."""
    if len(size) > _LONGEST_SPELLING:
        raise ConfigError(f"it is over {_LONGEST_SPELLING} characters long; {_EXAMPLE}")
    # Word processors leave typographic quotes, minus signs and spaces.
    text = " ".join(size.replace("\u2212", "-").split()).strip("\u201c\u201d\u2018\u2019 ")
    if not text:
        raise ConfigError(f"it is empty; {_EXAMPLE}")
    if re.search(r"\d,\d", text):
        raise ConfigError(
            "the comma may be a decimal or a thousands separator; "
            'write a whole number without one, such as "1536MB"'
        )
    match = _SIZE.fullmatch(text)
    if not match or not match[2]:
        raise ConfigError(f"it has no number in front; {_EXAMPLE}")
    sign, digits, unit = match.groups()
    if len(digits.lower().partition("e")[2].lstrip("+-0")) > 2:
        raise ConfigError(f"its exponent is too large; {_EXAMPLE}")

    number = Fraction(Decimal(sign + digits))
    if not unit and number > 0:
        raise no_unit(number)
    if unit and unit.lower() not in _SPELLINGS:
        raise ConfigError(f"it has the unknown unit {unit!r}; use B, KB, MB, GB or TB")
    scale = _SPELLINGS.get(unit.lower(), 1)
    return int(number) * scale, math.floor(number * scale) or math.ceil(number * scale)


def no_unit(number: int | Fraction) -> ConfigError:
    """Each size that it suggests is accepted as written, so none has a decimal part."""
    if number < 1:
        return ConfigError(
            f"it has no unit, and is less than one; {_EXAMPLE}. Only the budget of `holopool run` "
            "can be a share of the device, as in --budget 80%"
        )
    in_mb = f"{number}MB" if number.denominator == 1 else spell_size(math.ceil(number * KB) * KB)
    sizes = [in_mb] * (number * MB <= LARGEST_SIZE)
    sizes += [f"{math.ceil(number)}B"] * (number <= LARGEST_SIZE)
    if not sizes:
        return ConfigError(f"it has no unit, and is too large; {_EXAMPLE}")
    return ConfigError(
        "it has no unit; Holoscan reads that as MB and most people mean bytes, so write "
        + " or ".join(f'"{each}"' for each in sizes)
    )


def spell_size(size: int) -> str:
    """The shortest spelling that `parse_size` reads as exactly `size`."""
    unit = next((unit for unit in reversed(_UNITS) if size and size % _UNITS[unit] == 0), "B")
    return f"{size // _UNITS[unit]}{unit}"


def round_up_size(size: float) -> int:
    """A size that is short to spell, at most 1/32 above `size`."""
    step = next((scale for scale in (GB, MB, KB) if size >= 32 * scale), 1)
    return math.ceil(size / step) * step


def quoted_size(size: float) -> str:
    """A size that is no less, as advice writes it."""
    return f'"{spell_size(round_up_size(size))}"'


def format_size(size: int | None) -> str:
    """A size for people to read, to four digits."""
    if size is None:
        return "no cap"
    unit = next((unit for unit in reversed(_UNITS) if size >= _UNITS[unit]), "B")
    return f"{size / _UNITS[unit]:.4g} {unit}"


def shown(value: object) -> str:
    """A user's value in a message, cut short if it is long."""
    if isinstance(value, int) and abs(value) > 10**40:
        return "a number of over 40 digits"
    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 80
    return printer.repr(value)


def type_name(value: object) -> str:
    return "empty" if value is None else f"of type {type(value).__name__}"
