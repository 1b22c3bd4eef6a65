"""Builds small Holoscan apps, for the scripts that tests run in child processes."""

import itertools

from holopool.apps.timing import make_scheduler
from holopool.operators import PooledOperator

from holoscan.conditions import CountCondition
from holoscan.core import Application, IOSpec, Operator
from holoscan.operators import PingTensorTxOp
from holoscan.resources import UnboundedAllocator


def _ports(spec, ports, capacity=None):
    for name in (each for each in ports if each.startswith("in")):
        port = spec.input(name)
        if capacity:
            port.connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=capacity)
    for name in (each for each in ports if each.startswith("out")):
        spec.output(name)


def pooled(parent, name, ports, process, allocator, *conditions, capacity=None):
    """A PooledOperator that calls `process(tick)`."""
    members = {
        "setup": lambda self, spec: _ports(spec, ports.split(), capacity),
        "process": lambda self, tick: process(tick),
    }
    return type("Pooled", (PooledOperator,), members)(
        parent, *conditions, allocator=allocator, name=name
    )


def plain(parent, name, ports, compute, *conditions, capacity=None):
    """An ordinary Python operator that calls `compute(op_input, op_output, context)`."""
    members = {
        "setup": lambda self, spec: _ports(spec, ports.split(), capacity),
        "compute": lambda self, *arguments: compute(*arguments),
    }
    return type("Plain", (Operator,), members)(parent, *conditions, name=name)


def sink(parent, consume=lambda message: None, name="sink", capacity=None):
    def compute(op_input, *_):
        consume(op_input.receive("in"))

    return plain(parent, name, "in", compute, capacity=capacity)


def forwarder(parent, name, look=lambda message: None):
    def compute(op_input, op_output, _):
        look(message := op_input.receive("in"))
        op_output.emit(message, "out")

    return plain(parent, name, "in out", compute)


def ping(parent, allocator, frames, *conditions, name="ping", size=1024, **options):
    """Holoscan's C++ source."""
    return PingTensorTxOp(
        parent,
        CountCondition(parent, frames),
        *conditions,
        allocator=allocator,
        storage_type=allocator.memory_kinds[0],
        rows=size,
        columns=1,
        name=name,
        **options,
    )


def converting(parent, allocator, frames, pixels):
    """A source, and a C++ operator that asks `allocator` for 12 bytes of device memory a pixel.

    It raises an error when that fails. PingTensorTxOp would call exit(), which destroys Holoscan's
    logger under its other threads, and may crash.
    """
    from holoscan.operators import FormatConverterOp  # it needs NPP, which the host lacks

    image = {
        "rows": pixels,
        "columns": 1,
        "channels": 3,
        "storage_type": "device",
        "tensor_name": "",
    }
    count = CountCondition(parent, frames)
    return (
        PingTensorTxOp(parent, count, allocator=UnboundedAllocator(parent), **image),
        FormatConverterOp(parent, pool=allocator, out_dtype="float32", name="converter"),
    )


def chain(parent, *operators):
    for upstream, downstream in itertools.pairwise(operators):
        parent.add_flow(upstream, downstream)


def make_app(compose, scheduler="greedy", config=None):
    app = type("App", (Application,), {"compose": compose})(["python", "app"])
    if config:
        app.config(str(config))
    if scheduler != "greedy":  # Holoscan cannot run an app twice on a scheduler that it was given
        app.scheduler(make_scheduler(app, scheduler))
    return app


def run(compose, scheduler="greedy", config=None):
    app = make_app(compose, scheduler, config)
    app.run()
    return app
