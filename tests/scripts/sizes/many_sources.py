"""Runs many sources, each with a sink. Prints the frames that arrived, and the forecasts made.

Arguments: how many sources, and perhaps how many of them are small. The others then send 8 MB.
"""

import sys
from unittest.mock import patch

import numpy as np

from holopool._backpressure.forecast import Situation

from holoscan.conditions import CountCondition
from holoscan.core import Application, Operator

received = []


class Source(Operator):
    def setup(self, spec):
        spec.output("out")

    def compute(self, op_input, op_output, context):
        op_output.emit({"samples": np.ones(self.size, "uint8")}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        received.append(len(op_input.receive("in")))


class App(Application):
    def compose(self):
        for number in range(int(sys.argv[1])):
            source = Source(self, CountCondition(self, 15), name=f"source_{number}")
            source.size = 4096 if number < int(sys.argv[-1]) else 2**23
            self.add_flow(source, Sink(self, name=f"sink_{number}"))


with patch.object(Situation, "forecast", autospec=True, side_effect=Situation.forecast) as counted:
    App().run()
print(len(received), counted.call_count)
