"""Run an unmodified app with all its frame memory in holopool's care, and pass on its exit code."""

import argparse
import sys
from pathlib import Path

from holopool._cli.launcher import add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.schemas import READER_POLICIES
from holopool._config.sizes import parse_size
from holopool._outputs import check_output
from holopool._report.summary import caveats, print_summary, summary_as_json
from holopool._trace.writer import MAGIC, TraceWriter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="record allocations in FILE")
    parser.add_argument(
        "--trace-limit", default="512MB", metavar="SIZE", help="where the trace stops (%(default)s)"
    )
    parser.add_argument(
        "--unknown-readers",
        choices=READER_POLICIES,
        metavar="POLICY",
        help="for every pool, in place of its own: one of %(choices)s",
    )
    parser.add_argument(
        "--no-libraries", action="store_true", help="leave CuPy and NumPy their own allocators"
    )
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    limit, trace = parse_size(options.trace_limit), options.trace and options.trace.absolute()
    if trace:
        check_output(options.trace, MAGIC)
        TraceWriter(trace, limit).close()  # for an app that never comes to start one
    outcome = launch(
        options,
        unknown_readers=options.unknown_readers,
        libraries=not options.no_libraries,
        trace=trace and str(trace),
        trace_limit=limit,
    )
    if options.json:
        print_json({"exit_code": outcome.code} | summary_as_json(outcome.results))
        sys.stderr.writelines(f"{caveat}\n" for caveat in caveats(outcome.results))
    else:
        print_summary(outcome.results)
    return outcome.end_as_it_did()
