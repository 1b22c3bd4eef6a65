"""The application, its schedulers, and the ways to start it."""

import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import cupy

from twins.parts.stage import ON_FRAME, OUTPUT, complain

from holoscan.conditions import CountCondition
from holoscan.core import Application, Fragment, Tracker
from holoscan.resources import BlockMemoryPool
from holoscan.schedulers import EventBasedScheduler, GreedyScheduler, MultiThreadScheduler

THREADS = {
    "worker_thread_number": int(os.environ.get("TWIN_WORKERS", "3")),
    "stop_on_deadlock_timeout": 300,
}


class Pipeline(Application):
    def __init__(self):
        super().__init__([sys.executable, "app"])  # or Holoscan would parse sys.argv

    def compose(self):
        for copy in range(self.copies):
            made = {}
            for name, stage in self.stages.items():
                conditions = [] if stage.senders else [CountCondition(self, self.frames)]
                made[name] = stage.add_to(self, f"{name}_{copy}", conditions)
                ports = getattr(stage, "input_ports", stage.senders)
                for sender, port in zip(stage.senders, ports, strict=True):
                    output = getattr(self.stages[sender], "output_port", "out")
                    self.add_flow(made[sender], made[name], {(output, port)})
                if not stage.senders and not stage.sends:
                    self.add_operator(made[name])

    @classmethod
    def main(cls):
        for stage in cls.stages.values():
            if hasattr(stage, "prepare"):
                stage.prepare(cls.frames)
        try:
            cls.launch()
        finally:
            print("".join(f"output: {line}\n" for line in sorted(OUTPUT)), end="")

    @classmethod
    def launch(cls):
        cls().run()


class MultiThread:
    def __init__(self):
        super().__init__()
        options = THREADS | {"check_recession_period_ms": 1}
        self.scheduling = MultiThreadScheduler, options
        self.scheduler(MultiThreadScheduler(self, **options))


class EventBased:
    def __init__(self):
        super().__init__()
        self.scheduling = EventBasedScheduler, THREADS
        self.scheduler(EventBasedScheduler(self, **THREADS))


class RunsAsync:
    @classmethod
    def launch(cls):
        app = cls()
        app.run_async().result()


class RunsInATracker:
    @classmethod
    def launch(cls):
        app = cls()
        with Tracker(app):
            app.run()


class ComposesFirst:
    @classmethod
    def launch(cls):
        app = cls()
        app.compose_graph()
        app.run()


class IsBuiltFromOutside:
    @classmethod
    def launch(cls):
        app = cls()
        Pipeline.compose(app)
        app.run()

    def compose(self):
        pass


class RunsOnAThread:
    @classmethod
    def launch(cls):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cls().run).result()


class RunsAsAFragment:
    """As the one fragment of a larger application, which runs it on a thread of its own."""

    @classmethod
    def launch(cls):
        settings = {name: getattr(cls, name) for name in ("frames", "copies", "stages")}
        kind = type("Part", (Fragment,), settings | {"compose": Pipeline.compose})
        fragment = kind(whole := Application([sys.executable, "app"]), name="part")
        scheduler, options = getattr(cls(), "scheduling", (GreedyScheduler, {}))
        fragment.scheduler(scheduler(fragment, **options))
        whole.add_fragment(fragment)
        whole.run()


class RunsInAChild:
    @classmethod
    def main(cls):
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        super().main()


class EmptiesItsTemporaryFolder:
    """As a machine's cleaner does, some time into a long run.

    It empties only a folder that was made for it, so run by hand it leaves the shared one alone.
    """

    @classmethod
    def launch(cls):
        def empty():
            for entry in os.scandir(tempfile.gettempdir()):
                if entry.name.startswith("tmp") or "pool" in entry.name:
                    shutil.rmtree(entry.path, ignore_errors=True)

        if os.path.basename(tempfile.gettempdir()).startswith("twin-"):
            ON_FRAME.append(empty)
        super().launch()


class RunsTwice:
    @classmethod
    def launch(cls):
        """Holoscan cannot run an app again on a scheduler that it was given."""
        app = cls()
        app.run()
        (app if cls.__init__ is Pipeline.__init__ else cls()).run()


class HasABusyStream:
    """Work that has nothing to do with the pipeline keeps a stream busy while frames flow."""

    @classmethod
    def launch(cls):
        stream, is_first = cupy.cuda.Stream(non_blocking=True), threading.Lock()
        progress, ended = threading.Event(), threading.Event()

        def on_frame():
            if is_first.acquire(blocking=False):
                stream.launch_host_func(stay_busy, None)
            progress.set()
            # Stock Holoscan may end a run by waiting for the device with the GIL, which the
            # callback needs. So the work must be over by then.
            if not ended.is_set() and any(f" {cls.frames:03} " in it for it in list(OUTPUT)):
                end()

        def stay_busy(_):
            while not ended.is_set():
                if not progress.wait(3):
                    return complain("an unrelated stream held up the frames")
                progress.clear()

        def end():
            ended.set()
            progress.set()
            stream.synchronize()

        ON_FRAME.append(on_frame)
        try:
            super().launch()
        finally:
            end()


class WorksAfterTheRun:
    """It needs again, outside any tick, as much as the largest frame."""

    @classmethod
    def launch(cls):
        super().launch()
        rows = max(stage.rows for stage in cls.stages.values())
        arrays = [cupy.zeros((rows, 8, 3), "uint8") for _ in range(3)]
        OUTPUT.append(f"after the run: {[int(each[-1, -1, -1]) for each in arrays]}")


class LimitsCupysPool:
    @classmethod
    def launch(cls):
        cupy.get_default_memory_pool().set_limit(fraction=0.5)
        super().launch()


class HasItsOwnCupyPool:
    @classmethod
    def launch(cls):
        cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)
        super().launch()


class HasAnUnusedPool:
    """A unit test might build such a pool, and never run it."""

    @classmethod
    def launch(cls):
        BlockMemoryPool(cls(), storage_type=1, block_size=4096, num_blocks=2, name="unused")
        super().launch()


class TakesArguments:
    @classmethod
    def launch(cls):
        OUTPUT.append(f"the arguments: {sys.argv[1:]}")
        super().launch()
