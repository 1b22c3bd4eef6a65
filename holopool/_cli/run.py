"""Run an unmodified app on holopool's allocators, and pass on its exit code."""

import argparse
import json
import re
from pathlib import Path

from holopool._cli.launcher import add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.schemas import READER_POLICIES
from holopool._errors import ConfigError
from holopool._outputs import check_output, replacing
from holopool._report.checks import read_checks
from holopool._report.summary import print_summary, summary_as_json
from holopool._report.verdict import BAD_INPUT
from holopool._startup.option_checks import size_options, trace_options
from holopool._supervisor.options import WARM_UP_FRAMES
from holopool._supervisor.silence import CHECKS
from holopool._trace.writer import TraceWriter

# A user's tools may have sorted the keys of a committed file, or given it a byte order mark.
_A_RESULTS_FILE = re.compile(
    rb'(?s)(\xef\xbb\xbf)?\s*\{.*"(app_exit_code"|exit_code": *\d+,\s*"pools")'
)
_LONGEST_WARM_UP = 10**12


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
        metavar="OPERATOR[:KIND]",
        help="leave out its warnings, or all of one kind of finding or check; may be repeated",
    )
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        metavar="CHECK[,CHECK]",
        help=f"exit 1 if one of these happens: {', '.join(CHECKS)}",
    )
    parser.add_argument(
        "--warm-up",
        type=int,
        default=WARM_UP_FRAMES,
        metavar="FRAMES",
        help="in which an operator may still take memory from CUDA or the OS (%(default)s)",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="write what --json prints, for `compare`"
    )
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    checks = read_checks(options.fail_on)
    if not 0 <= options.warm_up <= _LONGEST_WARM_UP:
        raise ConfigError(f"--warm-up is {options.warm_up}; give 0 to {_LONGEST_WARM_UP:,} frames")
    if options.output:
        if options.trace and options.trace.resolve() == options.output.resolve():
            raise ConfigError("--output and --trace name the same file; give each its own")
        check_output(options.output, _A_RESULTS_FILE)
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
        fail_on=checks,
        warm_up=options.warm_up,
        libraries=not options.no_libraries,
        **sizes | trace,
    )
    verdict = outcome.judge()
    if has_an_old_trace and not any(it.trace == trace["trace"] for it in outcome.results.processes):
        verdict.messages.append(f"{options.trace} is left as it was, since nothing was recorded")
    # The app's own exit code stands, unless it would hide a fault, or is the result of bad input.
    code = verdict.code if verdict.code == BAD_INPUT else outcome.code or verdict.code
    codes = {"exit_code": code}
    if outcome.results.processes:  # a run that failed only our checks can still be compared
        codes["app_exit_code"] = outcome.code
    summary = codes | summary_as_json(outcome.results, outcome.options, verdict)
    if options.json:
        print_json(summary)
    else:
        print_summary(outcome.results, verdict.is_complete, outcome.options.arguments)
    verdict.print()
    if options.output:
        with replacing(options.output) as draft:
            draft.write_text(json.dumps(summary, indent=2) + "\n")
    return outcome.end_as_it_did() if code == outcome.code else code
