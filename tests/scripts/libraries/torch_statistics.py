"""An operator that uses PyTorch. With no GPU, a stand-in keeps its documented statistics."""

import copy
import sys
import types

from support.stock import SIMULATED, run, stage

from holoscan.conditions import CountCondition

SIZE = 4 * 2**20
if SIMULATED:
    names = ("allocated_bytes", "reserved_bytes", "allocation")
    stats = {name: {"all": {"allocated": 0, "current": 0, "peak": 0}} for name in names}
    sys.modules["torch"] = torch = types.ModuleType("torch")
    torch.cuda = types.SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 1,
        memory_stats_as_nested_dict=lambda device: copy.deepcopy(stats),
    )

    def infer():
        stats["allocation"]["all"]["allocated"] += 1
        stats["allocated_bytes"]["all"]["allocated"] += SIZE
        stats["allocated_bytes"]["all"]["peak"] = SIZE

else:
    import torch

    def infer():
        torch.empty(SIZE, dtype=torch.uint8, device="cuda")


def compose(app):
    for name, work in (("model", infer), ("idle", lambda: None)):
        app.add_operator(stage(app, name, work, CountCondition(app, 50), inputs=(), sends=False))


run(compose)
