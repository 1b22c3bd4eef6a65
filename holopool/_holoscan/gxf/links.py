"""Lists which output of a fragment's graph feeds which input."""

from typing import Any, NamedTuple


class Link(NamedTuple):
    sender: str
    output: str
    receiver: str
    input: str


def links_of(fragment: Any) -> list[Link]:
    def operator_and_port(name: str) -> tuple[str, str]:
        # Holoscan writes "operator.port", after the fragment's name if that has one.
        operator, _, port = name.removeprefix(f"{fragment.name}.").rpartition(".")
        return operator, port

    inputs_fed_by = fragment.graph.get_port_connectivity_maps()[1]
    return [
        Link(*operator_and_port(output), *operator_and_port(each))
        for output, inputs in inputs_fed_by.items()
        for each in inputs
    ]
