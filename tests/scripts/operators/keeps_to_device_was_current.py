import simulator
from holopool.resources import UnboundedAllocator
from support.apps import pooled, run

from holoscan.conditions import CountCondition

sim = simulator.load()


def compose(app):
    with sim.on_device(1):

        def note(tick):
            return print(sim.device_of(tick.empty(8).ptr))

        operator = pooled(app, "it", "", note, UnboundedAllocator(app), CountCondition(app, 1))
    operator._device = "cuda:0"  # a name that subclasses use
    app.add_operator(operator)


run(compose, "multi_thread")
