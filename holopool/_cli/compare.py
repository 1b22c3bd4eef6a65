"""Compare two files from `run --output`, and exit 1 if memory grew."""

import argparse
import re
from pathlib import Path

from holopool._cli.output import print_json
from holopool._compare import formats
from holopool._compare.changes import compare
from holopool._compare.results_file import read_results
from holopool._config.sizes import shown
from holopool._errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, metavar="BASELINE.json")
    parser.add_argument("current", type=Path, metavar="CURRENT.json")
    parser.add_argument(
        "--tolerance", default="10%", metavar="PERCENT", help="the growth that passes (10%%)"
    )
    parser.add_argument("--markdown", action="store_true", help="print it for a pull request")


def main(options: argparse.Namespace) -> int:
    if options.json and options.markdown:
        raise ConfigError("give --json or --markdown, not both")
    tolerance = _read_tolerance(options.tolerance)
    try:
        runs = read_results(options.baseline), read_results(options.current)
        comparison = compare(*runs, tolerance)
    except ConfigError as error:
        if options.markdown:  # or the pull request would show nothing
            print(formats.refusal_as_markdown(str(error)))
        raise
    if options.json:
        print_json(formats.as_json(comparison))
    elif options.markdown:
        print(formats.as_markdown(comparison))
    else:
        formats.print_text(comparison)
    return int(not comparison.passes)


def _read_tolerance(text: str) -> float:
    """A bare number could be a share or a percentage, unless it is 0."""
    number = re.fullmatch(r"\s*(\d{1,6}(?:\.\d*)?|\.\d+)\s*(%?)\s*", text)
    if not number or (float(number[1]) and not number[2]):
        raise ConfigError(f"--tolerance is {shown(text)}; write a percentage, such as 10%")
    return float(number[1]) / 100
