"""Runs a user's script in this process, with our classes in place of the stock ones."""

import argparse
import contextlib
import sys
import threading
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from holopool import _core
from holopool._cli.output import stdout_kept_clear
from holopool._config.heap_config import HeapConfig
from holopool._errors import ConfigError
from holopool._memory import supervision
from holopool._memory.info import AllocatorInfo
from holopool._trace.writer import TraceWriter

_DROP_INS = ("StreamOrderedAllocator", "RMMAllocator", "BlockMemoryPool", "UnboundedAllocator")


@dataclass(frozen=True)
class Watched:
    number: int
    info: AllocatorInfo
    heap: _core.Heap


class Watcher:
    def __init__(
        self,
        adjust: Callable[[HeapConfig], HeapConfig] = lambda config: config,
        trace: TraceWriter | None = None,
        overrides: Mapping[str, object] | None = None,
    ) -> None:
        self._adjust, self._trace, self.overrides = adjust, trace, overrides or {}
        self.watched: dict[int, Watched] = {}

    def adjust(self, config: HeapConfig) -> HeapConfig:
        return self._adjust(config)

    def configured(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        watched = self.watched.setdefault(id(info), Watched(len(self.watched) + 1, info, heap))
        if self._trace:
            self._trace.add(watched.number, info, watched.heap)


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path, metavar="app.py")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="passed on to the app, less a first --"
    )


def read_script(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def run_script(source: bytes, options: argparse.Namespace, watcher: Watcher) -> int:
    """Returns the exit code that `python app.py` would have."""
    from holopool import resources

    import holoscan.resources

    for name in _DROP_INS:
        setattr(holoscan.resources, name, getattr(resources, name))
    supervision.current = watcher

    # Unlike runpy, this leaves the script's globals alive until the process exits.
    module = types.ModuleType("__main__")
    module.__file__ = str(options.script.absolute())
    _core.keep_forever(sys.modules["__main__"])
    sys.modules["__main__"] = module
    sys.argv = [str(options.script), *options.arguments]
    sys.path[0] = str(options.script.resolve().parent)
    with stdout_kept_clear(options.json):
        code = _execute(source, module)
        # As Python does before it exits. A plain join would hang on idle executor threads.
        with contextlib.suppress(KeyboardInterrupt):
            threading._shutdown()  # type: ignore[attr-defined]
    return code


def _execute(source: bytes, module: types.ModuleType) -> int:
    try:
        exec(compile(source, str(module.__file__), "exec", dont_inherit=True), vars(module))
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except ConfigError as error:
        print(f"holopool: {error}", file=sys.stderr)
        return 1
    except BaseException as error:
        traceback.print_exception(type(error), error, getattr(error.__traceback__, "tb_next", None))
        return 1
    return 0
