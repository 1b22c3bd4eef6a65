"""Prints every attribute of another library that holopool has changed, with every feature on."""

import gc
import json
import sys

import cupy

import simulator
from support import torch_stand_in
from support.stock import run, stage

from holoscan.conditions import CountCondition
from holoscan.operators import PingRxOp  # noqa: F401  (so that its class is there to be changed)

sys.modules["torch"] = torch_stand_in.make(simulator.load())
# The last changes `typing` as it is imported, which one of our dependencies would do.
for name in ("concurrent.futures.thread", "queue", "typing_extensions"):
    __import__(name)

_ABSENT = object()


def attributes():
    """Of each module and class."""
    owners = {}
    for name, module in list(sys.modules.items()):
        if name != "__main__":
            for each in (module, *vars(module).values()):
                for owner in each.__mro__ if issubclass(type(each), type) else [module]:
                    owners[id(owner)] = owner
    owners[id(sys.modules["torch"].cuda.Stream)] = sys.modules["torch"].cuda.Stream
    return [(owner, dict(vars(owner))) for owner in owners.values()]


def is_code(value):
    return callable(value) or hasattr(type(value), "__get__")


before, callbacks = attributes(), list(gc.callbacks)

import holopool

holopool.install(sanitize=True, budget="64MB")
from holoscan.resources import RMMAllocator


def compose(app):
    RMMAllocator(app)
    camera = stage(app, "camera", lambda: cupy.zeros(4096), CountCondition(app, 2), inputs=())
    app.add_flow(camera, stage(app, "sink", lambda frame: None, sends=False))


app = run(compose)
changed = {
    f"{owner.__name__.rpartition('.')[2]}.{name}"
    for owner, earlier in before
    for name, value in list(vars(owner).items())
    if (old := earlier.get(name, _ABSENT)) is not value and is_code(value)
    # Libraries also add names of their own as they are used, and those are none of ours.
    if old is not _ABSENT or "holopool" in str([type(value), getattr(value, "__code__", "")])
}
changed |= {"gc.callbacks"} if gc.callbacks != callbacks else set()
in_cpp = {
    "::".join(it.partition("(")[0].split("::")[-2:]) for it in holopool._core.replaced_functions()
}
on_the_app = [name for name in vars(app) if "holopool" in name]
print(json.dumps({"changed": sorted(changed | in_cpp), "on the app": on_the_app}))
