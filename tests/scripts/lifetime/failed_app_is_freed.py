"""Argument: "plain" or "pooled"."""

import gc
import sys
import weakref

import numpy as np

from support.apps import make_app, plain, pooled

from holoscan.conditions import CountCondition

references = []


def fail(*_):
    array = np.ones(1 << 20)
    references.append(weakref.ref(array))
    raise KeyError


def compose(app):
    if sys.argv[1] == "pooled":
        app.add_operator(pooled(app, "fails", "", fail, None, CountCondition(app, 1)))
    else:
        app.add_operator(plain(app, "fails", "", fail, CountCondition(app, 1)))


references.append(weakref.ref(app := make_app(compose)))
try:
    app.run()
except KeyError:
    del app
gc.collect(), gc.collect()
assert [reference() for reference in references] == [None, None]
