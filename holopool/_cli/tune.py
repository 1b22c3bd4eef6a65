"""Run an unmodified app once, and print the least sizes at which it runs as well."""

import argparse
import os
import shlex
import signal
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from holopool._cli.kept_traces import KeptTraces
from holopool._cli.launcher import Outcome, add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.sizes import MB
from holopool._errors import ConfigError
from holopool._outputs import check_output, replacing
from holopool._report.advice import (
    about_barriers,
    about_direct_frees,
    about_growth,
    barrier_advice_for,
)
from holopool._report.needed import COLUMNS, budget_sentence, notes_once, row_of
from holopool._report.tables import plain, print_table, with_the_rest_left_out
from holopool._report.usage import print_usage, usage_as_json
from holopool._supervisor.results import ProcessResult, Results
from holopool._trace.reader import Trace, TraceError
from holopool._trace.sizing import (
    DEFAULT_HEADROOM,
    BudgetSizing,
    Sizing,
    size_budget,
    size_pool,
    with_display_names,
)
from holopool._trace.stock_sizes import as_cpp, stock_arguments
from holopool._trace.tuned_file import BEGINNING, as_yaml

_TRACE_LIMIT = 256 * MB
_MOST_OPERATOR_ROWS, _MOST_POOL_ROWS = 5, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--headroom",
        default=f"{DEFAULT_HEADROOM:.0%}",
        metavar="PERCENT",
        help="added to the least (%(default)s)",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the YAML to FILE")
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    headroom = _read_headroom(options.headroom)
    if options.output:
        check_output(options.output, BEGINNING)
    with (
        tempfile.TemporaryDirectory(prefix="holopool-", ignore_cleanup_errors=True) as folder,
        KeptTraces() as kept,
    ):
        tracing = {"trace": f"{folder}/run", "trace_limit": _TRACE_LIMIT}
        outcome = launch(options, None, kept.keep_trace_of, is_tuning=True, **tracing)
        traced = list(_read_traces(outcome.results, kept))
        budget = size_budget([trace for _, trace in traced], headroom)
        sizings = with_display_names(
            [it for each in traced for it in _sizings(*each, headroom, budget)]
        )

    verdict, totals, uses = outcome.judge(), outcome.results.totals, outcome.results.operators
    if any(trace.dropped for _, trace in traced):
        verdict.messages.append("the run was too long to replay whole, so its end counts by peaks")
    if any(process.has_own_cupy_allocator for process in outcome.results.processes):
        verdict.messages.append(
            "the app gives CuPy an allocator of its own, so no budget will cover those arrays"
        )
    if not sizings and not uses and verdict.is_complete and not verdict.code:
        verdict.messages.append("the app made no allocator, and no memory was served")
    elif sizings and outcome.code:
        verdict.messages.append(
            f"the app ended with code {outcome.code}; these sizes cover it until then"
        )
    is_sound = bool(sizings) and not verdict.code and _ran_to_its_end(outcome)
    code, output = outcome.code or verdict.code, options.output
    if output and not is_sound and output.is_file():
        verdict.messages.append(f"{output} is left as it was")
        output = None
    elif code and not sizings:  # a file with no sizes would pass for a result
        output = None
    verdict.print()

    text = as_yaml(sizings, budget)
    if options.json:
        pools = {
            key: [each.as_json() for each in sizings if bool(each.library) == is_library]
            for key, is_library in (("pools", False), ("libraries", True))
        }
        rest = {"budget": budget and vars(budget), "yaml": text, "messages": verdict.messages}
        print_json({"exit_code": code} | usage_as_json(totals, uses) | pools | rest)
    elif sizings or uses:
        print_usage(totals, uses, stderr=False, most_rows=_MOST_OPERATOR_ROWS)
        _print_sizes(sizings, outcome.results)
        _print_next_steps(sizings, text, budget, outcome.options.arguments, output)
    elif any(process.runs for process in outcome.results.processes):
        print_usage(totals, uses, stderr=False)
    if output:
        _write(output, text, outcome.results)
    return outcome.end_as_it_did() if outcome.code else code


def _ran_to_its_end(outcome: Outcome) -> bool:
    """A pipeline with no end of its own is stopped by Ctrl-C or SIGTERM, which is no failure."""
    return outcome.code in (0, 128 + signal.SIGINT, 128 + signal.SIGTERM)


def _write(path: Path, text: str, results: Results) -> None:
    configs = {pool.section.file for pool in results.pools if pool.section}
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in configs):
        raise ConfigError(f"{path} is the app's own config; choose another name")
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _read_headroom(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 1000:
        raise ConfigError(f"--headroom is {text!r}; write a percentage from 0 to 1000, such as 20%")
    if 0 < percent < 1 and not text.endswith("%"):
        raise ConfigError(f"--headroom {text} may be a fraction; write {percent:.0%} or {text}%")
    return percent / 100


def _read_traces(results: Results, kept: KeptTraces) -> Iterator[tuple[ProcessResult, Trace]]:
    for process in results.processes:
        if process.trace is None:
            continue
        try:
            trace = Trace(kept.path_of(process.trace))
        except TraceError as error:
            process.coverage_gaps.append(
                f"the record of process {process.pid} was lost, so its pools cannot be sized "
                f"({error}). If the temporary folder was emptied, set TMPDIR to another"
            )
            continue
        # A crash, or a full trace, leaves the peaks out of the file.
        trace.peaks = {pool.number: pool.peaks for pool in process.pools}
        yield process, trace


def _sizings(
    result: ProcessResult, trace: Trace, headroom: float, budget: BudgetSizing | None
) -> Iterator[Sizing]:
    pools = {pool.number: pool for pool in result.pools}
    for number, heap in trace.servable_heaps.items():
        sizing = size_pool(trace, heap, headroom, budget)
        if pool := pools.get(number):
            notes = [*sizing.notes, *barrier_advice_for(pool)]
            section, in_code = pool.section, sizing.parameters.keys() & heap.from_code
            if section and in_code:
                notes.append(
                    f"The code sets {', '.join(sorted(in_code))}: change that there too, unless "
                    "you use `--config`."
                )
            unchanged = section.values if section else {}
            for_stock = stock_arguments(sizing, pool, result)
            sizing = replace(
                sizing, notes=tuple(notes), unchanged=unchanged, stock_arguments=for_stock
            )
        yield sizing


def _print_sizes(sizings: Sequence[Sizing], results: Results) -> None:
    used = [sizing for sizing in sizings if sizing.peak_in_use]
    shown, footer = with_the_rest_left_out(
        used,
        _MOST_POOL_ROWS,
        lambda it: (it.was_too_small, bool(it.leaks), it.peak_in_use),
        "pools",
    )
    if shown:
        print_table("Configured against needed", COLUMNS, map(row_of, shown), footer=footer)
    lines = []
    if unused := len(sizings) - len(used):
        pools_were = "1 pool was" if unused == 1 else f"{unused:,} pools were"
        lines.append(f"{pools_were} never used, and so not sized. `--json` says which.")
    # The advice on fences is said last, once for all the pools.
    on_fences = {note for pool in results.pools for note in barrier_advice_for(pool)}
    lines += [f"{names}: {note}" for names, note in notes_once(shown) if note not in on_fences]
    leaking = {name for sizing in shown for name in sizing.leaks}
    lines += about_growth(
        use.operator for use in results.operators if use.growing and use.operator not in leaking
    )
    for line in (*lines, *about_direct_frees(results), *about_barriers(results.pools)):
        print(plain(line))


def _print_next_steps(
    sizings: Sequence[Sizing],
    text: str,
    budget: BudgetSizing | None,
    app: str,
    output: Path | None,
) -> None:
    file = shlex.quote(str(output or "tuned.yaml"))
    if any(sizing.parameters for sizing in sizings):
        if not output:
            print(f"\n{text}")
        first = "To apply the sizes," if output else f"Save that as {file}, and"
        print(plain(f"{first} use `holopool run --config {file} {app}`."))
    if in_cpp := [it for it in sizings if it.stock_arguments and it.identity.has_no_line]:
        print("To ship with no holopool, give the stock classes these. They leave room for queues:")
        for each in in_cpp:
            pool = f"{each.identity.class_name} {each.display_name!r}"
            print(plain(f"  {pool}: {as_cpp(each.stock_arguments)}"))
    print(plain(budget_sentence(sizings, budget, app, file)))
