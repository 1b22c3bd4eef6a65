"""For apps that know nothing of holopool. Nothing here imports it."""

import hashlib
import os
import sys

from holoscan import schedulers
from holoscan.core import Application, Operator

SIMULATED = "SIMULATOR_SEED" in os.environ


def changed(frame):
    """One new array, from a kernel."""
    return frame * 3


def stage(parent, name, function, *conditions, inputs=("in",), sends=True):
    """An operator that sends `function` of the tensors on its ports."""

    class Stage(Operator):
        def setup(self, spec):
            for port in inputs:
                spec.input(port)
            if sends:
                spec.output("out")

        def compute(self, op_input, op_output, context):
            result = function(*(next(iter(op_input.receive(port).values())) for port in inputs))
            if sends:
                op_output.emit({"": result}, "out")

    return Stage(parent, *conditions, name=name)


def printer(parent, to_host, name="sink", inputs=("in",)):
    def show(*tensors):
        print(name, *(hashlib.sha1(to_host(each)).hexdigest() for each in tensors))

    return stage(parent, name, show, inputs=inputs, sends=False)


def run(compose, threaded=False):
    app = type("App", (Application,), {"compose": compose})([sys.executable, "app"])
    if threaded:
        options = {"worker_thread_number": 3, "stop_on_deadlock_timeout": 300}
        app.scheduler(schedulers.EventBasedScheduler(app, **options))
    app.run()
    return app
