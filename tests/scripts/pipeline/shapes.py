"""A source and a reader on streams of their own, in apps of several shapes, with `pipeline`.

Arguments: the shape and the scheduler. Prints each pool's fences and holders.
"""

import sys

from holopool.resources import BlockMemoryPool
from support.apps import make_app, plain
from support.children import as_tensor, cuda_runtime
from support.graphs import Work

from holoscan.conditions import CountCondition
from holoscan.core import Application, ConditionType, Fragment, Operator, Subgraph

FRAMES = 30
cuda, (shape, scheduler) = cuda_runtime(), sys.argv[1:]
work, pools, seen = Work(cuda), [], []


def source(parent):
    pools.append(pool := BlockMemoryPool(parent, 1, 1024, 6, unknown_readers="pipeline"))
    numbers = iter(range(FRAMES))

    def send(op_input, op_output, context):
        stream = context.allocate_cuda_stream("own")
        work.write(frame := pool.empty(1024, stream=stream), next(numbers), stream)
        op_output.emit({"": as_tensor(frame)}, "out")

    return plain(parent, "source", "out", send, CountCondition(parent, FRAMES))


def reader(parent, name="reader", ports="in", step=1, first=0):
    numbers = iter(range(first, FRAMES, step))

    def read(op_input, op_output, context):
        message, stream = op_input.receive("in"), context.allocate_cuda_stream("own")
        seen.append((next(numbers), work.read(message[""], stream)))
        if "out" in ports:
            op_output.emit(0, "out")

    return plain(parent, name, ports, read)


def simple(parent):
    parent.add_flow(source(parent), reader(parent))


def cycle(app):
    class Head(Operator):
        def setup(self, spec):
            spec.input("in")
            spec.input("back", size=FRAMES).condition(ConditionType.NONE)
            spec.output("out")

        def compute(self, op_input, op_output, context):
            op_output.emit(op_input.receive("in"), "out")

    head, tail = Head(app, name="head"), reader(app, ports="in out")
    app.add_flow(source(app), head, {("out", "in")})
    app.add_flow(head, tail)
    app.add_flow(tail, head, {("out", "back")})


def dynamic_flows(app):
    first, turns = source(app), iter(range(FRAMES))
    readers = [reader(app, name, step=2, first=at) for at, name in enumerate(("even", "odd"))]
    for each in readers:
        app.add_flow(first, each)
    app.set_dynamic_flows(first, lambda op: op.add_dynamic_flow("out", readers[next(turns) % 2]))


def in_a(kind, parent, *arguments, **options):
    return type("Part", (kind,), {"compose": simple})(parent, *arguments, **options)


def fragments(app):
    for name in "ab":
        app.add_fragment(in_a(Fragment, app, name=name))


shapes = {"cycle": cycle, "dynamic flows": dynamic_flows, "second run": simple}
shapes["subgraph"] = lambda app: in_a(Subgraph, app, "part") and None
if shape == "fragments":
    app = type("App", (Application,), {"compose": fragments})(["python", "app"])
else:
    app = make_app(shapes[shape], scheduler)
for _ in range(1 + (shape == "second run")):
    app.run()
log = work.log()
assert len(seen) == FRAMES * len(pools), len(seen)
assert all(log[place] == number for number, place in seen)
for pool in pools:
    print(pool._heap.snapshot()["fences"], sorted(pool.stats().holders))
