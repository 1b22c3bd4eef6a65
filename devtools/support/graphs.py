"""Random pipelines of plain operators, in a pool of just the size that back-pressure guarantees."""

import random
from collections import deque
from dataclasses import dataclass, field

import numpy as np

import holopool
from holopool import _core, resources
from support.allocators import KB, engine
from support.apps import run
from support.children import as_tensor

from holoscan.conditions import CountCondition
from holoscan.core import ConditionType, IOSpec, Operator
from holoscan.resources import CudaStreamPool

FRAMES = 24
CLASSES = ("BlockMemoryPool", "StreamOrderedAllocator", "RMMAllocator", "MemoryManager")


@dataclass
class Stage:
    name: str
    senders: list
    size: int  # of what it sends
    forwards: bool
    temporaries: int
    keeps: int  # messages, which it reads again in each tick
    stream: str  # own, non-blocking or legacy
    capacity: int
    declares: bool
    batch: int = 1
    is_sink: bool = True
    seen: list = field(default_factory=list)

    @property
    def buffers(self):
        return [self.size] * (self.temporaries + (not self.forwards and not self.is_sink))

    @property
    def room(self):
        """Its share of the guaranteed size."""
        kept = [self.senders[0].size] * self.keeps if self.senders else []
        return self.buffers + kept + [sender.size for sender in self.senders] * self.batch


def draw_stages(dice, sizes):
    stages, sources = [], dice.choice([1, 1, 2, 3])
    for number in range(sources + dice.randint(1, 5)):
        count = 0 if number < sources else min(len(stages), dice.choice([1, 1, 2, 3]))
        unused = [stage for stage in stages if stage.is_sink]
        senders = dice.sample(
            unused if len(unused) >= count and dice.random() < 0.7 else stages, count
        )
        forwards = bool(senders) and dice.random() < 0.3
        for sender in senders:
            sender.is_sink = False
        stages.append(
            Stage(
                name=f"stage{number}",
                senders=senders,
                size=senders[0].size if forwards else dice.choice(sizes),
                forwards=forwards,
                temporaries=dice.choice([0, 0, 1, 2]),
                keeps=dice.choice([0, 0, 0, 1, 3]) if senders else 0,
                stream=dice.choice(["own", "own", "non-blocking", "legacy"]),
                capacity=dice.choice([1, 1, 8]),
                declares=not senders or dice.random() < 0.2,
            )
        )
    stages = [stage for stage in stages if stage.senders or not stage.is_sink]
    for stage in stages:
        if stage.is_sink and dice.random() < 0.2:
            stage.batch, stage.capacity = 2, max(2, stage.capacity)
    return stages


class Work:
    """What operators do with buffers. They order their own reads and writes, but not reuse."""

    def __init__(self, cuda):
        self.cuda, self._written = cuda, {}
        if cuda:
            self._log = engine("MemoryManager").empty(64 * KB, memory="pinned")
        self._log_array = np.asarray(self._log) if cuda else np.empty(64 * KB, "uint8")
        self._places = iter(range(64 * KB))

    def write(self, buffer, value, stream):
        if not self.cuda:
            return np.asarray(buffer).fill(value)
        self.cuda.fill(buffer.ptr, value, buffer.nbytes, stream)
        self._written[buffer.ptr] = _core.Event(stream, 0)

    def read(self, tensor, stream):
        """Returns the place in the log that its first byte goes to."""
        place = next(self._places)
        if self.cuda:
            self._written[tensor.data].make_wait(stream, 0)
            self.cuda.copy(self._log.ptr + place, tensor.data, 1, stream)
        else:
            self._log_array[place] = np.asarray(tensor)[0]
        return place

    def log(self):
        if self.cuda:
            self.cuda.synchronize()
        return self._log_array


class StageOp(Operator):
    def __init__(self, fragment, *arguments, stage, pool, work):
        self.stage, self.pool, self.work = stage, pool, work
        self.kept, self.frames = deque(maxlen=stage.keeps), 0
        super().__init__(fragment, *arguments, name=stage.name)

    def setup(self, spec):
        for sender in self.stage.senders:
            port = spec.input(sender.name)
            port.connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=self.stage.capacity)
            port.condition(ConditionType.MESSAGE_AVAILABLE, min_size=self.stage.batch)
        if not self.stage.is_sink:
            spec.output("out")

    def compute(self, op_input, op_output, context):
        stage, work, stream = self.stage, self.work, 0
        if work.cuda and stage.stream != "legacy":
            stream = context.allocate_cuda_stream("own")
        for _ in range(stage.batch):
            inputs = [op_input.receive(sender.name)[""] for sender in stage.senders]
            for number, tensor in [*self.kept, *((self.frames, each) for each in inputs)]:
                stage.seen.append((number, work.read(tensor, stream)))
            self.kept.extend((self.frames, tensor) for tensor in inputs[:1])
            self.frames += 1
        buffers = [self.pool.empty(size, stream=stream) for size in stage.buffers]
        for buffer in buffers:
            work.write(buffer, self.frames - 1, stream)
        if not stage.is_sink:
            op_output.emit({"": inputs[0] if stage.forwards else as_tensor(buffers[0])}, "out")

    def stop(self):
        self.kept.clear()


def make_pool(app, class_name, room, on_gpu, policy):
    make, kind = getattr(resources, class_name), "device" if on_gpu else "system"
    options = {"unknown_readers": policy, "backend": "cuda" if on_gpu else "host"}
    if class_name == "BlockMemoryPool":
        return make(app, kind, max(room), len(room), **options)
    if class_name == "MemoryManager":
        return make(
            app, max_memory=f"{sum(room)}B", **{f"{kind}_memory_initial_size": "0B"}, **options
        )
    options |= {"device_memory_initial_size": "0B", "device_memory_max_size": f"{sum(room)}B"}
    if class_name == "RMMAllocator":
        options |= {"host_memory_initial_size": "0B", "host_memory_max_size": f"{sum(room)}B"}
    return make(app, **options)


def run_graph(seed, scheduler, cuda=None, share_of_room=1, under_a_budget=False):
    """Runs one, and checks that every stage saw every frame as it was written.

    Under a budget there is no condition, and each stage has a pool of its own that is too small.
    """
    dice = random.Random(seed)
    stages = draw_stages(dice, dice.choice([[256 * KB], [256 * KB, 512 * KB, 768 * KB]]))
    room = [size for stage in stages for size in stage.room]
    room = room[: max(1, int(len(room) * share_of_room))]
    if under_a_budget:
        holopool.install(budget=sum(room) + 128 * KB, libraries=False)  # the log takes 64 KB
    work = Work(cuda)
    # A fence would miss a reader on a non-blocking stream.
    all_blocking = all(stage.stream != "non-blocking" for stage in stages)
    policy = "fence" if all_blocking and dice.random() < 0.5 else "pipeline"

    def compose(app):
        app.pool, operators = make_pool(app, dice.choice(CLASSES), room, bool(cuda), policy), {}
        for stage in stages:
            arguments = [] if stage.senders else [CountCondition(app, FRAMES)]
            if under_a_budget:
                app.pool = make_pool(app, dice.choice(CLASSES), [KB], bool(cuda), policy)
            elif stage.declares and stage.buffers:
                name = f"room_for_{stage.name}"
                arguments.append(
                    resources.BufferAvailableCondition(app, app.pool, stage.buffers, 2, name)
                )
            if cuda and stage.stream == "non-blocking":
                arguments.append(CudaStreamPool(app, stream_flags=1, name=f"{stage.name}_streams"))
            operators[stage.name] = StageOp(app, *arguments, stage=stage, pool=app.pool, work=work)
            for sender in stage.senders:
                app.add_flow(operators[sender.name], operators[stage.name], {("out", sender.name)})

    app = run(compose, scheduler)
    log = work.log()
    for stage in stages:
        expected = set(range(FRAMES)) if stage.senders else set()
        assert {number for number, _ in stage.seen} == expected, f"{stage.name} lacks frames"
        assert all(log[place] == number for number, place in stage.seen), f"{stage.name} is corrupt"
    snapshot = app.pool._heap.snapshot()
    assert policy == "fence" or not snapshot["fences"], "there was a fence"
    assert not any(pool["failures"] or pool["device_waits"] for pool in snapshot["subheaps"])
