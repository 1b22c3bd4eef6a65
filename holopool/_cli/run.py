"""Run an unmodified app on holopool's allocators, and pass on its exit code."""

import argparse
from pathlib import Path

from holopool._cli.launcher import add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.schemas import READER_POLICIES
from holopool._report.summary import print_summary, summary_as_json
from holopool._report.verdict import BAD_INPUT
from holopool._startup.option_checks import size_options, trace_options
from holopool._trace.writer import TraceWriter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="sizes from `tune`, over the app's own")
    parser.add_argument(
        "--budget",
        metavar="SIZE",
        help="one cap in place of the app's sizes: 512MB, or 80%% of the GPU",
    )
    parser.add_argument(
        "--metrics-port",
        metavar="[ADDRESS:]PORT",
        help="serve Prometheus metrics, on loopback by default",
    )
    parser.add_argument("--trace", type=Path, metavar="FILE", help="record allocations in FILE")
    limits = parser.add_mutually_exclusive_group()
    limits.add_argument(
        "--trace-limit", default="512MB", metavar="SIZE", help="where the trace stops (%(default)s)"
    )
    limits.add_argument("--trace-last", metavar="SIZE", help="keep the latest events, up to SIZE")
    parser.add_argument(
        "--unknown-readers",
        choices=READER_POLICIES,
        metavar="POLICY",
        help="for every pool, in place of its own: one of %(choices)s",
    )
    parser.add_argument(
        "--no-libraries",
        action="store_true",
        help="neither count nor serve CuPy's and NumPy's arrays",
    )
    parser.add_argument(
        "--sanitize", action="store_true", help="find memory bugs, and whose they are"
    )
    parser.add_argument(
        "--silence",
        action="append",
        default=[],
        metavar="OPERATOR",
        help="leave out the sanitizer's warnings for it; may be repeated",
    )
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    sizes = size_options(options.config, options.budget)
    trace = trace_options(options.trace, options.trace_limit, options.trace_last)
    has_an_old_trace = bool(trace) and options.trace.is_file()
    if trace and not options.trace.exists():
        TraceWriter(options.trace, trace["trace_limit"]).close()  # for an app that starts none
    outcome = launch(
        options,
        options.metrics_port,
        unknown_readers=options.unknown_readers,
        sanitize=options.sanitize,
        sanitize_silence=options.silence,
        libraries=not options.no_libraries,
        **sizes | trace,
    )
    verdict = outcome.judge()
    if has_an_old_trace and not any(it.trace == trace["trace"] for it in outcome.results.processes):
        verdict.messages.append(f"{options.trace} is left as it was, since nothing was recorded")
    # The app's own exit code stands, unless it would hide a fault, or is the result of bad input.
    code = verdict.code if verdict.code == BAD_INPUT else outcome.code or verdict.code
    if options.json:
        none_found: dict[str, object] = {"findings": []} if options.sanitize else {}
        summary = summary_as_json(outcome.results, verdict.is_complete)
        said = {"messages": verdict.messages} if verdict.messages else {}
        print_json({"exit_code": code, **none_found, **summary, **said})
    else:
        print_summary(outcome.results, verdict.is_complete, outcome.options.arguments)
    verdict.print()
    return outcome.end_as_it_did() if code == outcome.code else code
