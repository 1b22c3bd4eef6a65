"""Run an unmodified app with all its frame memory in holopool's care, and pass on its exit code."""

import argparse
import sys
from pathlib import Path

from holopool._app.checks import size_options, trace_options
from holopool._app.tuned_sizes import check_that_all_matched
from holopool._cli.launcher import Outcome, add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.schemas import READER_POLICIES
from holopool._errors import ConfigError
from holopool._report.budget import lost_frames_unseen
from holopool._report.findings import has_errors, warn_of_idle_silences
from holopool._report.summary import caveats, print_summary, summary_as_json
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
        "--no-libraries", action="store_true", help="leave CuPy and NumPy their own allocators"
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
    if trace:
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
    warn_of_idle_silences(options.silence, outcome.results)
    code, problem = _verdict(outcome, sizes["config"])
    if options.json:
        none_found: dict[str, object] = {"findings": []} if options.sanitize else {}
        print_json({"exit_code": code, **none_found, **summary_as_json(outcome.results)})
        sys.stderr.writelines(f"{caveat}\n" for caveat in caveats(outcome.results))
    else:
        print_summary(outcome.results)
    if problem:
        print(f"holopool: {problem}", file=sys.stderr)
    return outcome.end_as_it_did() if code == outcome.code else code


def _verdict(outcome: Outcome, config: str | None) -> tuple[int, str | None]:
    """The app's own exit code, unless it hides a fault. And what is yet to be said of that."""
    if any(each.had_a_bad_config for each in outcome.results):
        return 2, None
    if outcome.status:
        return outcome.code, None
    try:
        check_that_all_matched(config, outcome.results)
    except ConfigError as error:
        return 2, str(error)
    if lost_frames_unseen(outcome.results):
        return 1, "the budget refused a C++ operator, which went on"
    return int(has_errors(outcome.results)), None
