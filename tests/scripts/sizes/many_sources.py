"""Runs as many sources as its argument says, each with a sink. Prints the forecasts made."""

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
        op_output.emit({"samples": np.ones(4096, "uint8")}, "out")


class Sink(Operator):
    def setup(self, spec):
        spec.input("in")

    def compute(self, op_input, op_output, context):
        received.append(len(op_input.receive("in")))


class App(Application):
    def compose(self):
        for number in range(int(sys.argv[1])):
            source = Source(self, CountCondition(self, 15), name=f"source_{number}")
            self.add_flow(source, Sink(self, name=f"sink_{number}"))


with patch.object(Situation, "forecast", autospec=True, side_effect=Situation.forecast) as counted:
    App().run()
print(len(received), counted.call_count)
