"""Whatever they are given, the three readers give a result or their own typed error."""

import argparse
import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from holopool import ConfigError, parse_size
from holopool._cli import check, replay, report
from holopool._config.file import ConfigFile
from holopool._config.sections import allocator_sections
from holopool._config.sizes import spell_size
from holopool._report.timeline import timelines
from holopool._trace.reader import RECORD, Event, Trace, TraceError
from holopool._trace.sizing import size_budget, size_pool
from support.allocators import engine
from support.processes import ROOT, TESTS

pytestmark = [pytest.mark.filterwarnings("ignore:.*decimal part"), pytest.mark.timeout(1800)]
SIZE_PIECES = [*"0159.,eE+- _", "KB", "mb", "Gi", "B", "999999", "\u0663", "\u2212", "inf", "\n"]
YAML_PIECES = [
    *":-[]{}&*!|>'\"#%?\t\n\0\ufeff",
    "<<: ",
    "&a ",
    "*a",
    "---\n",
    "0x",
    "~",
    "num_blocks: ",
]


def mutated(originals, pieces):
    def apply(original, edits):
        data = bytearray(original)
        for place, removed, piece in edits:
            at = place % (len(data) + 1)
            data[at : at + (len(piece) if removed is None else removed)] = piece
        return bytes(data)

    edit = st.tuples(st.integers(0, 5000), st.none() | st.integers(0, 40), pieces)
    return st.builds(apply, st.sampled_from(originals), st.lists(edit, max_size=5))


def run_for_json(command, **options):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        code = command.main(argparse.Namespace(json=True, **options))
    return code, json.loads(output.getvalue())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@given(st.text() | st.lists(st.sampled_from(SIZE_PIECES), max_size=8).map("".join))
def test_the_size_parser(text):
    with contextlib.suppress(ConfigError):
        size = parse_size(text)
        assert 0 <= size <= 2**62
        assert parse_size(spell_size(size)) == size


@given(
    content=mutated(
        [path.read_bytes() for path in sorted(ROOT.glob("configs/*.yaml"))],
        st.sampled_from([piece.encode() for piece in YAML_PIECES]) | st.binary(max_size=3),
    )
)
def test_the_config_reader(path, content):
    """What `check` passes, an allocator can be made from. What it refuses, it gives a place for."""
    path.write_bytes(content)
    code, report = run_for_json(check, config=path)
    assert code == bool(report["faults"])
    assert all(fault.startswith(str(path)) for fault in report["faults"])
    assert report["total"] == sum(section["limit"] or 0 for section in report["sections"])
    if report["faults"]:
        return
    for found, listed in zip(allocator_sections(ConfigFile(path)), report["sections"], strict=True):
        if listed["limit"] is not None and listed["class"] != "BlockMemoryPool":
            values = found.values() | {"dev_id": 0}
            values.pop("name", None)
            assert engine(listed["class"], **values).stats().limit == listed["limit"]


@given(content=mutated([(TESTS / "data/version1.trace").read_bytes()], st.binary(max_size=8)))
def test_the_trace_reader(path, content):
    path.write_bytes(content)
    try:
        trace = Trace(path)
    except TraceError as error:
        assert str(error).startswith(str(path))  # noqa: PT017
        return
    events = np.concatenate([np.empty(0, RECORD), *trace.chunks()])
    assert trace.events == len(events)
    shown, _ = timelines(trace, 99)
    allocations = sum(report._figures(trace, each, "")["allocations"] for each in shown)
    assert allocations == (events["event"] == Event.allocate).sum()
    for timeline in shown:
        sizing = size_pool(trace, timeline.heap, 0.2, size_budget([trace], 0.2))
        assert sizing.least is None or sizing.least <= sizing.suggested
    if trace.heaps:
        code, result = run_for_json(replay, trace=path, config=None)
        assert (
            code == (not result["fits"]) == any(pool["first_failure"] for pool in result["pools"])
        )
        assert all(pool["peak_in_use"] <= (pool["limit"] or 2**62) for pool in result["pools"])
