"""Has each run watched, for an app whose only allocators are `Pool`s.

A pool must know a block's readers in order to wait for their streams. Any of our resources starts
the watch, but a `Pool` is no resource, and may not be made until an operator starts.
"""

import functools
from contextlib import suppress
from typing import Any

from holopool import ConfigError, _core
from holopool._memory import supervision
from holopool.resources._drop_ins import UnboundedAllocator
from holopool.resources._resource import fragment_of
from holopool.resources._watch import is_switched_on

from holoscan.core import Application, Fragment, Operator


def watch_runs() -> None:
    make = Operator.__init__

    @functools.wraps(make)
    def watching_init(self: Any, /, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        _add_a_resource(fragment_of(arguments[0] if arguments else options.get("fragment")))

    Operator.__init__ = watching_init


def _add_a_resource(fragment: Any) -> None:
    # A supervisor adds a resource of its own.
    if supervision.current or not isinstance(fragment, Application | Fragment):
        return
    if "_holopool_lifetimes" not in vars(fragment) and is_switched_on() and _core.driver_version():
        with suppress(ConfigError):  # a Holoscan that we cannot serve, where a Pool still works
            UnboundedAllocator(fragment, name="holopool", backend="host")
