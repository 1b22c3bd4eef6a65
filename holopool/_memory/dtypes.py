"""The dtypes that a Buffer can have, and what each protocol calls them."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from holopool._config.sizes import shown
from holopool._errors import ConfigError

_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# NumPy has these only from ml_dtypes, and of the protocols only DLPack can name them.
_NARROW_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_NARROW_NAMES = {code: name for name, code in _NARROW_CODES.items()}


class ItemType(NamedTuple):
    """The native module reads the first three by their places."""

    dtype: np.dtype[Any]
    size: int
    dlpack_code: int | None
    has_a_typestr: bool = False  # for the two array interfaces


def to_dtype(dtype: Any) -> ItemType:
    found = None
    with suppress(TypeError, ValueError):
        found = None if dtype is None else _numpy_dtype(dtype)
    if found is not None and found.isnative and found.itemsize and not found.hasobject:
        if found.kind in _DLPACK_CODES and found.isbuiltin != 2 and found.char not in "gG":
            return ItemType(found, found.itemsize, _DLPACK_CODES[found.kind], True)
        if found.name in _NARROW_CODES:
            return ItemType(found, found.itemsize, _NARROW_CODES[found.name])
    if found is not None and found.names and found.itemsize and not found.hasobject:
        return ItemType(found, found.itemsize, None)
    raise ConfigError(
        f"{shown(dtype)} is not a dtype that tensors can have; use a bool, integer, float or "
        'complex type in native byte order, such as "float32", "bfloat16" or "float8_e4m3fn", or '
        "a structured type with no objects in it"
    )


def narrow_dtype_of(array: Any) -> np.dtype[Any] | None:
    """Of a NumPy, CuPy, PyTorch or Holoscan array, if it is bfloat16 or a float8 type."""
    dtype: Any = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype if dtype.isbuiltin == 2 and dtype.name in _NARROW_CODES else None
    name = _NARROW_NAMES.get(int(dtype.code)) if hasattr(dtype, "lanes") else _torch_name(dtype)
    return _numpy_dtype(name) if name in _NARROW_CODES else None


def _torch_name(dtype: Any) -> str | None:
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else None


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    dtype = _torch_name(dtype) or dtype
    if isinstance(dtype, str) and dtype in _NARROW_CODES:
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype)
    found: np.dtype[Any] = np.dtype(dtype)
    return found
