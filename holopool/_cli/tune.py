"""Run an unmodified app once, and print the least sizes at which it runs as well."""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from holopool._cli.launcher import add_script_arguments, arguments_of, launch
from holopool._cli.output import print_json
from holopool._config.sizes import MB
from holopool._errors import ConfigError
from holopool._memory.info import AllocatorInfo
from holopool._outputs import check_output
from holopool._report.barriers import barriers_of
from holopool._report.needed import COLUMNS, budget_sentence, row_of
from holopool._report.results import ProcessResult
from holopool._report.summary import caveats
from holopool._report.tables import plain, print_table
from holopool._trace.reader import Trace
from holopool._trace.sizing import (
    DEFAULT_HEADROOM,
    BudgetSizing,
    Sizing,
    labelled,
    size_budget,
    size_pool,
)
from holopool._trace.tuned_file import BEGINNING, as_yaml

_TRACE_LIMIT = 256 * MB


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
    with tempfile.TemporaryDirectory(prefix="holopool-", ignore_cleanup_errors=True) as folder:
        outcome = launch(
            options, raise_cap_on_failure=True, trace=f"{folder}/run", trace_limit=_TRACE_LIMIT
        )
        traced = [(result, _trace_of(result)) for result in outcome.results if result.trace]
        budget = size_budget([trace for _, trace in traced], headroom)
        sizings = labelled([it for each in traced for it in _sizings(*each, headroom, budget)])

    warnings = list(caveats(outcome.results))
    if any(trace.dropped for _, trace in traced):
        warnings.append(
            "holopool: the run was too long to replay whole, so its end counts by peaks"
        )
    if not sizings:
        warnings.append("holopool: the app made no allocator, and no memory was served")
    elif outcome.code:
        warnings.append(
            f"holopool: the app ended with code {outcome.code}; these sizes cover it until then"
        )
    sys.stderr.writelines(f"{warning}\n" for warning in warnings)

    text = as_yaml(sizings, budget)
    if options.json:
        pools = {
            key: [each.as_json() for each in sizings if bool(each.library) == is_library]
            for key, is_library in (("pools", False), ("libraries", True))
        }
        rest = {"budget": budget and vars(budget), "yaml": text}
        print_json({"exit_code": outcome.code} | pools | rest)
    elif sizings:
        _print(sizings, text, budget, options)
    if options.output:
        infos = [info for result in outcome.results for info, _ in result.pools]
        if any(_is_config_of(info, options.output) for info in infos):
            raise ConfigError(f"{options.output} is the app's own config; choose another name")
        options.output.write_text(text, encoding="utf-8")
    return outcome.end_as_it_did()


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


def _trace_of(result: ProcessResult) -> Trace:
    trace = Trace(Path(result.trace or ""))
    trace.figures = result.figures()  # which a crash, or a full trace, leaves out of it
    return trace


def _sizings(
    result: ProcessResult, trace: Trace, headroom: float, budget: BudgetSizing | None
) -> Iterator[Sizing]:
    for number, heap in trace.heaps.items():
        sizing = size_pool(trace, heap, headroom, budget)
        if number <= len(result.pools):
            info, snapshot = result.pools[number - 1]
            notes = [*sizing.notes, *barriers_of(info, snapshot).advice]
            section, in_code = info.section(), sizing.parameters.keys() & heap.from_code
            if section and in_code:
                notes.append(
                    f"The code sets {', '.join(sorted(in_code))}: change that there too, unless "
                    "you use `--config`."
                )
            unchanged = section.values() if section else {}
            sizing = replace(sizing, notes=tuple(notes), unchanged=unchanged)
        yield sizing


def _is_config_of(info: AllocatorInfo, path: Path) -> bool:
    section = info.section()
    return section is not None and path.exists() and path.samefile(section.file.path)


def _print(
    sizings: Sequence[Sizing], text: str, budget: BudgetSizing | None, options: argparse.Namespace
) -> None:
    print_table("Configured against needed", COLUMNS, map(row_of, sizings))
    for sizing in sizings:
        for note in sizing.notes:
            print(plain(f"{sizing.label}: {note}"))
    app, file = shlex.join(arguments_of(options)), shlex.quote(str(options.output or "tuned.yaml"))
    if any(sizing.parameters for sizing in sizings):
        print(f"\n{text}")
        first = "To apply the sizes," if options.output else f"Save that as {file}, and"
        print(plain(f"{first} use `holopool run --config {file} {app}`."))
    print(plain(budget_sentence(sizings, budget, app, file)))
