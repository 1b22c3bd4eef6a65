"""Two fragments on Holoscan's distributed runtime, each with its own pool.

Holoscan has no way to keep its fragments' ports to loopback. So this runs only when it is given
--listen-on-every-interface.
"""

import argparse
import os
import sys
from importlib.resources import files
from typing import Any

import numpy as np

from holopool.operators import PooledOperator, Tick
from holopool.resources import StreamOrderedAllocator

from holoscan.conditions import CountCondition
from holoscan.core import Application, Fragment
from holoscan.operators import PingTensorTxOp


class Send(PooledOperator):
    """Holoscan can lose the last message of a fragment that ends at once. This one waits on."""

    def setup(self, spec: Any) -> None:
        spec.input("in")
        spec.output("out")

    def process(self, tick: Tick) -> None:
        tick.emit(tick.receive_tensors())


class Sum(PooledOperator):
    def setup(self, spec: Any) -> None:
        spec.input("in")
        self.frames = self.total = 0

    def process(self, tick: Tick) -> None:
        (frame,) = tick.receive().values()
        self.total += int(frame.astype(np.float32).sum())  # a temporary, from this fragment's pool
        self.frames += 1


class Sender(Fragment):
    def compose(self) -> None:
        self.pool = StreamOrderedAllocator.from_yaml(self, "sender_pool")
        camera = self.kwargs("camera")
        count = CountCondition(self, camera.pop("frames"))
        memory = self.pool.memory_kinds[0]
        source = PingTensorTxOp(
            self, count, allocator=self.pool, storage_type=memory, name="camera", **camera
        )
        self.add_flow(source, Send(self, allocator=self.pool, name="send"))


class Receiver(Fragment):
    def compose(self) -> None:
        self.pool = StreamOrderedAllocator.from_yaml(self, "receiver_pool")
        self.sum = Sum(self, allocator=self.pool, name="sum")
        self.add_operator(self.sum)


class DistributedApp(Application):
    def compose(self) -> None:
        self.sender, self.receiver = Sender(self, name="sender"), Receiver(self, name="receiver")
        self.add_flow(self.sender, self.receiver, {("send.out", "sum.in")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Two fragments, each with its own pool.")
    parser.add_argument("config", nargs="?", default=files("holopool.configs") / "distributed.yaml")
    parser.add_argument("--listen-on-every-interface", action="store_true")
    options = parser.parse_args()
    if not options.listen_on_every_interface:
        parser.error(
            "Holoscan opens a port on every network interface while this runs, and anyone who can "
            "reach it can send frames. To allow that, add --listen-on-every-interface"
        )
    # Under the default, event-based, Holoscan 4.6 stops receiving large tensors after a few.
    os.environ.setdefault("HOLOSCAN_DISTRIBUTED_APP_SCHEDULER", "multi_thread")
    app = DistributedApp([sys.executable, sys.argv[0]])
    app.config(str(options.config))
    app.run()
    print(f"received {app.receiver.sum.frames} frames")
    for fragment in (app.sender, app.receiver):
        print(f"{fragment.name}: {fragment.pool.stats().allocations} allocations")
