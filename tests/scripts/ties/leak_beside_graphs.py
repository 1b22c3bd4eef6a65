"""One operator's graphs pile up and go at the end, while an operator keeps a small array each tick.

Argument: the name of the operator that leaks, "model" or "other". It lets go in `stop`.
"""

import sys

import cupy

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator


class Other(Operator):
    def start(self):
        self.kept = []

    def compute(self, op_input, op_output, context):
        if self.name == sys.argv[1]:
            self.kept.append(cupy.empty(4096, "uint8"))

    def stop(self):
        self.kept.clear()


class Model(Other):
    def start(self):
        super().start()
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.total = cupy.zeros(16, "int32")
        self.total += cupy.add(self.total, 0)  # so that its kernels are loaded
        cupy.cuda.Device().synchronize()

    def compute(self, op_input, op_output, context):
        super().compute(op_input, op_output, context)
        with self.stream:
            self.stream.begin_capture()
            self.total += cupy.add(self.total, 1, out=cupy.empty(2**14, "int32")[:16])
            self.kept.append(self.stream.end_capture())


class App(Application):
    def compose(self):
        self.add_operator(Model(self, CountCondition(self, 40), name="model"))
        self.add_operator(Other(self, CountCondition(self, 40), name="other"))


App([sys.executable, "app"]).run()
