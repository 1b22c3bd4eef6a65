"""A sink keeps its last message, of the form that is named. Prints who holds memory then."""

import sys

import numpy as np

from holopool.resources import BlockMemoryPool
from support.apps import chain, plain, run, sink

from holoscan.conditions import CountCondition

make = {
    "array": np.asarray,
    "buffer": lambda buffer: buffer,
    "list": lambda buffer: [np.asarray(buffer)],
    "dict with a number": lambda buffer: {"frame": np.asarray(buffer), "number": 3},
}[sys.argv[1]]


def compose(app):
    def send(op_input, op_output, context):
        op_output.emit(make(app.pool.empty(1024)), "out")

    app.pool = BlockMemoryPool(app, "system", 1024, 4)
    source = plain(app, "source", "out", send, CountCondition(app, 9))
    chain(app, source, sink(app, lambda message: last.update(message=message)))


last = {}
print(
    {name: held.in_use for name, held in run(compose).pool.stats().holders.items() if held.in_use}
)
