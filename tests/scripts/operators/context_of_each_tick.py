"""Argument: a scheduler. A tick's route lasts as long as `process`, and what it sets is its own."""

import contextvars
import sys
from contextlib import suppress

import numpy as np

from holopool.operators import PooledOperator
from holopool.resources import StreamOrderedAllocator
from support.allocators import MB, on_a_new_thread
from support.apps import run

from holoscan.conditions import CountCondition

mark = contextvars.ContextVar("mark", default=0)
seen, afterwards, contexts, pools = [], [], [], []


def bytes_for_an_array():
    before = pools[0].stats().in_use
    array = np.empty(MB, "uint8")
    taken = pools[0].stats().in_use - before
    del array
    return taken


class Operator(PooledOperator):
    def process(self, tick):
        contexts.append(context := contextvars.copy_context())
        on_a_worker = on_a_new_thread(lambda: context.run(bytes_for_an_array))
        seen.append((mark.get(), bytes_for_an_array(), on_a_worker))
        mark.set(1)
        if len(seen) == 3:
            raise KeyError

    def compute(self, *arguments):
        with suppress(KeyError):
            super().compute(*arguments)
        afterwards.append((mark.get(), bytes_for_an_array()))


def compose(app):
    pools.append(StreamOrderedAllocator(app, "0B", "64MB"))
    app.add_operator(Operator(app, CountCondition(app, 5), allocator=pools[0]))


run(compose, sys.argv[1])
assert seen == [(0, MB, MB)] * 5, seen
assert afterwards == [(1, 0)] * 5, afterwards
assert [context.run(bytes_for_an_array) for context in contexts] == [0] * 5
assert bytes_for_an_array() == 0
