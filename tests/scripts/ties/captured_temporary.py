"""CuPy drops a temporary during a capture, a later tick makes an array, and the graph is launched.

Argument: where the capture is made, "compose" or "tick". Prints the graph's last result.
"""

import sys

import cupy

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator


class Model(Operator):
    def setup(self, spec):
        self.graph, self.stream = None, cupy.cuda.Stream(non_blocking=True)
        self.total = cupy.zeros(16, "int32")
        self.total += cupy.add(self.total, 0)  # so that its kernels are loaded
        cupy.cuda.Device().synchronize()
        if sys.argv[1] == "compose":
            self.capture()

    def capture(self):
        with self.stream:
            self.stream.begin_capture()
            for _ in range(4):
                self.total += cupy.add(self.total, 1, out=cupy.empty(2**21, "int32")[:16])
            self.graph = self.stream.end_capture()

    def compute(self, op_input, op_output, context):
        if not self.graph:
            return self.capture()
        other = cupy.empty(2**22, "uint8")
        other[:64] = 3
        self.graph.launch(self.stream)
        self.stream.synchronize()
        assert (other[:64].get() == 3).all()


class App(Application):
    def compose(self):
        self.model = Model(self, CountCondition(self, 4 - (sys.argv[1] == "compose")), name="model")
        self.add_operator(self.model)


app = App([sys.executable, "app"])
app.run()
print(*set(app.model.total.get().tolist()))
