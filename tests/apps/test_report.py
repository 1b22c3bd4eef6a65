"""The opening of the report: the graph, and then configured against needed."""

import itertools

from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from holopool._report.layout import lay_out
from support.processes import SCRIPTS, TESTS, holopool


def page_of(trace, output):
    holopool("report", "--output", output, trace)
    return BeautifulSoup(output.read_text(), "html.parser")


def test_it_opens_with_the_graph_and_then_the_sizes(tmp_path):
    holopool("run", "--trace", tmp_path / "t", SCRIPTS / "sizes/thirty.py")
    page = page_of(tmp_path / "t", tmp_path / "page.html")
    first, second, *_ = (heading.contents[0].strip() for heading in page.find_all("h2"))
    assert (first, second) == ("Memory by operator", "Configured against needed")
    boxes = {box.title.text.split("\n")[0]: box for box in page.select("svg.graph g")}
    assert (len(boxes), len(page.select("svg.graph > path"))) == (30, 29)
    assert (page.find("b"), "<b>display" in boxes) == (None, True)
    assert boxes["recorder"].find_all("text")[1].text == "68 MB, leaks"  # its copies, and a block
    rows = [[cell.text for cell in row.find_all("td")] for row in page.select("table tr")[1:]]
    assert len(rows) == 9
    assert rows[1][0].startswith("block_memory_pool (debayer_0)")
    assert (rows[1][1], rows[1][-1]) == ("32 MB", "6 MB (2 of 3 MB)")


def test_long_names_can_be_read_and_told_apart(tmp_path):
    names = ["segmentation_preprocessor", "segmentation_postprocessor", "W" * 30, "a" * 200 + "z"]
    source = f"""
from support.apps import chain, forwarder, plain, run
from holoscan.conditions import CountCondition
import numpy as np
def compose(app):
    send = lambda _, out, context: out.emit({{"": np.ones(4096)}}, "out")
    stages = [forwarder(app, name) for name in {names}]
    chain(app, plain(app, "camera", "out", send, CountCondition(app, 2)), *stages)
run(compose)
"""
    holopool("run", "--trace", tmp_path / "t", "-c", source)
    boxes = page_of(tmp_path / "t", tmp_path / "page.html").select("svg.graph .name")
    _, before, after, wide, long = ([it.text for it in box.select("tspan")] for box in boxes)
    assert (before, after) == (
        ["segmentation_", "preprocessor"],
        ["segmentation_", "postprocessor"],
    )
    assert wide == ["W" * 10] * 3
    assert (len(long), long[1][-1], long[-1][-1]) == (4, "…", "z")


def test_a_trace_of_the_first_release_has_its_holders_for_a_graph(tmp_path):
    page = page_of(TESTS / "data/version1.trace", tmp_path / "page.html")
    assert [box.title.text.split("\n")[0] for box in page.select("svg.graph g")] == ["<script>$x$"]


@given(st.lists(st.lists(st.integers(0, 11), max_size=3, unique=True), min_size=12, max_size=12))
def test_no_boxes_overlap_and_every_edge_is_drawn(following):
    graph = {str(name): list(map(str, each)) for name, each in enumerate(following)}
    layout = lay_out(graph)
    for (rank, across), (other_rank, other) in itertools.combinations(layout.places.values(), 2):
        assert rank != other_rank or abs(across - other) > 0.999
    drawn = {(ends[-1], ends[0]) if back else (ends[0], ends[-1]) for ends, back in layout.edges}
    edges = {(a, b) for a in graph for b in graph[a] if a != b}
    assert drawn == {(layout.places[a], layout.places[b]) for a, b in edges}
