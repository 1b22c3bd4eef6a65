"""Three plain operators that emit and receive CuPy arrays inside `with stream:`.

Arguments: a way, and a scheduler. With "holoscans_streams" they use the streams that Holoscan gives
them, as its manual shows. Otherwise each has a non-blocking stream of its own. "from_dlpack" then
orders the message through the legacy stream, and "unordered" leaves that out, which is a bug.
"""

import sys

import cupy

from holoscan import schedulers
from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator, Tensor

(way, scheduler), FRAMES, seen = sys.argv[1:], 12, []


class Stage(Operator):
    def setup(self, spec):
        self.number, self.private, self.kept = 0, cupy.cuda.Stream(non_blocking=True), []
        if self.name != "camera":
            spec.input("in")
        if self.name != "viewer":
            spec.output("out")

    def compute(self, op_input, op_output, context):
        message = None if self.name == "camera" else op_input.receive("in")
        stream = self.private
        if way == "holoscans_streams":
            if message:
                handle = op_input.receive_cuda_stream("in")
            else:
                handle = context.allocate_cuda_stream("camera")
                op_output.set_cuda_stream(handle, "out")
            stream = cupy.cuda.ExternalStream(handle)
        with stream:
            self.number += 1
            frame = cupy.from_dlpack(message[""]) * 2 if message else cupy.full(64, self.number)
            self.kept += [message, frame]  # CuPy's pool knows nothing of other streams' readers
            if self.name == "viewer":
                seen.append(frame.get().tolist())
            else:
                sent = Tensor.from_dlpack(frame) if way == "from_dlpack" else frame
                op_output.emit({"": sent}, "out")


class App(Application):
    def compose(self):
        camera, double = Stage(self, CountCondition(self, FRAMES), name="camera"), Stage(self)
        self.add_flow(camera, double)
        self.add_flow(double, Stage(self, name="viewer"))


app = App([sys.executable, "app"])
if scheduler != "greedy":
    kind = getattr(schedulers, scheduler.title().replace("_", "") + "Scheduler")
    app.scheduler(kind(app, worker_thread_number=3, stop_on_deadlock_timeout=200))
app.run()
print("right" if seen == [[4 * number] * 64 for number in range(1, FRAMES + 1)] else "wrong")
