"""Ports, queues and the other ways to put an operator in a graph."""

import time

import numpy as np

from twins.parts.stage import blend, note

from holoscan.conditions import CountCondition
from holoscan.core import ConditionType, IOSpec, Operator, Subgraph
from holoscan.decorator import Input, Output, create_op


class DeepQueue:
    def add_input(self, spec, port):
        return spec.input(port).connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=16)


class Slow:
    def process(self, frames):
        time.sleep(0.005)
        return super().process(frames)


class OptionalPort:
    """Nothing is connected to it."""

    def setup(self, spec):
        super().setup(spec)
        spec.input("settings").condition(ConditionType.NONE)

    def compute(self, op_input, op_output, context):
        op_input.receive("settings")
        super().compute(op_input, op_output, context)


class Panel(Operator):
    def setup(self, spec):
        spec.output("out").condition(ConditionType.NONE)

    def compute(self, op_input, op_output, context):
        op_output.emit({"gain": 1, "on": True}, "out")


class TakesSettings(OptionalPort):
    """Another operator sends to its optional port, once."""

    @classmethod
    def add_to(cls, app, name, conditions):
        stage = super().add_to(app, name, conditions)
        panel = Panel(app, CountCondition(app, 1), name=f"{name}_panel")
        app.add_flow(panel, stage, {("out", "settings")})
        return stage


class Echo(Operator):
    def setup(self, spec):
        spec.input("in")
        spec.output("out").condition(ConditionType.NONE)

    def compute(self, op_input, op_output, context):
        op_output.emit({"count": op_input.receive("in")["count"].copy(), "ok": True}, "out")


class InACycle:
    """It sends a count round a loop, and takes the answer whenever that has come."""

    @classmethod
    def add_to(cls, app, name, conditions):
        stage, echo = super().add_to(app, name, conditions), Echo(app, name=f"{name}_echo")
        app.add_flow(stage, echo, {("count", "in")})
        app.add_flow(echo, stage, {("out", "answer")})
        return stage

    def setup(self, spec):
        super().setup(spec)
        spec.output("count")
        answer = spec.input("answer").condition(ConditionType.NONE)
        answer.connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=4, policy=0)

    def compute(self, op_input, op_output, context):
        while op_input.receive("answer"):
            pass
        super().compute(op_input, op_output, context)
        op_output.emit({"count": np.full(256, self.number), "ok": False}, "count")


class InASubgraph:
    @classmethod
    def add_to(cls, app, name, conditions):
        class Around(Subgraph):
            def compose(self):
                self.add_operator(stage := cls(self, *conditions, name="inner"))
                for port in cls.senders:
                    self.add_input_interface_port(port, stage, port)
                if cls.sends:
                    self.add_output_interface_port("out", stage, "out")

        return Around(app, name)


class Forwards:
    def handle(self, messages, op_input, op_output, context):
        op_output.emit(messages[0], "out")


class Decorated:
    """An operator made of a function, which Holoscan gives arrays."""

    to_host = staticmethod(np.asarray)

    @classmethod
    def add_to(cls, app, name, conditions):
        numbers = iter(range(1, app.frames + 1))

        def work(*frames):
            frames = [cls.to_host(it) if cls.xp is np else cls.xp.asarray(it) for it in frames]
            result = blend(cls.xp, cls.rows, number := next(numbers), frames)
            return result if cls.sends else note(name, number, map(cls.to_host, [*frames, result]))

        ports = {"outputs": Output("out", tensor_names=("",))} if cls.sends else {"outputs": ()}
        if cls.senders:
            make = create_op(inputs=Input(cls.senders[0], arg_map="frame"), **ports)
            return make(lambda frame: work(frame))(app, *conditions, name=name)
        return create_op(**ports)(lambda: work())(app, *conditions, name=name)
