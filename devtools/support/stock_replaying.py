"""As `replaying`, on Holoscan's own allocators. It is apart since it needs Holoscan."""

import ctypes

from holopool._holoscan.gxf.components import Context
from support import apps
from support.gxf import Methods, Pointer
from support.replaying import measured, play

from holoscan.conditions import CountCondition
from holoscan.core import Operator

_DEVICE = 1  # GXF's storage type


def on_a_stock_class(sim, script, stock_class, **arguments):
    """Through the methods that a C++ operator calls, which work only during a run."""

    class Player(Operator):
        def compute(self, *_):
            component = Context.of(self.fragment).address_of(self.pool.gxf_cid)
            cost.failures = play(sim, script, *_calls_of(component, "num_blocks" in arguments))

    def compose(app):
        pool = stock_class(app, name="pool", **arguments)
        player = Player(app, CountCondition(app, 1), pool)
        player.pool = pool
        app.add_operator(player)

    with measured(sim) as cost:
        apps.run(compose)
    return cost


def _calls_of(component, knows_no_streams):
    methods, address, size_type = Methods(component, component), Pointer(), ctypes.c_uint64
    result = ctypes.byref(address)
    if knows_no_streams:
        take = methods.get("12allocate_abiEmiPPv", size_type, ctypes.c_int32, Pointer)
        give = methods.get("8free_abiEPv", Pointer)
        return (
            lambda size, _: None if take(component, size, _DEVICE, result) else address.value,
            lambda taken, _: give(component, taken),
        )
    take = methods.get("allocate_async_abiEmPPvP11CUstream_st", size_type, Pointer, Pointer)
    give = methods.get("free_async_abiEPvP11CUstream_st", Pointer, Pointer)
    return (
        lambda size, stream: None if take(component, size, result, stream.ptr) else address.value,
        lambda taken, stream: give(component, taken, stream.ptr),
    )
