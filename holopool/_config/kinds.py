"""The kinds of memory, in every spelling. Their values are Holoscan's storage types."""

from holopool._config.sizes import shown, whole_number
from holopool._core import Kind
from holopool._errors import ConfigError

# Holoscan calls pinned memory "host", and its C++ names begin with a k.
_KIND_NAMES = {kind.name: kind for kind in Kind} | {
    "host": Kind.pinned,
    "cudamanaged": Kind.managed,
}
_KIND_NAMES |= {f"k{name}": kind for name, kind in _KIND_NAMES.items()}
_KIND_NAMES |= {str(kind.value): kind for kind in Kind}


def to_kind(memory: object) -> int:
    name = memory if isinstance(memory, str) else str(whole_number(memory))
    kind = _KIND_NAMES.get(name.strip().lower().removeprefix("memorystoragetype.").replace("_", ""))
    if kind is None:
        raise ConfigError(
            f'{shown(memory)} is not a kind of memory; use "device", "pinned", "managed", '
            '"system" or a MemoryStorageType'
        )
    return kind.value
