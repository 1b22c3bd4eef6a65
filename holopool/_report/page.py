"""The report: one HTML page that loads nothing and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from holopool._config.sizes import format_size
from holopool._report import charts, graph, needed, usage
from holopool._report.timeline import Timeline
from holopool._trace.reader import Trace
from holopool._trace.sizing import BudgetSizing, Sizing
from holopool._trace.tuned_file import as_yaml

BEGINNING = b'<!doctype html>\n<meta name="generator" content="holopool">'


def render(
    trace: Trace,
    pools: Sequence[tuple[Timeline, Mapping[str, Any]]],
    left_out: int,
    sizings: Sequence[Sizing],
    budget: BudgetSizing | None,
) -> str:
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(size=format_size, number="{:,}".format)
    page = templates.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    facts = {"trace": trace, "pools": pools, "left_out": left_out, "sizings": sizings}
    return page.render(
        facts,
        drawings=graph.drawings(trace, [timeline for timeline, _ in pools]),
        yaml=as_yaml(sizings, budget),
        budget=needed.budget_sentence(sizings, budget, trace.app[:200]),
        charts=charts,
        graph=graph,
        needed=needed,
        usage=usage,
    )
