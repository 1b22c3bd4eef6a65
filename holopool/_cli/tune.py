"""Run an unmodified app with its caps lifted, and print the sizes that it needs."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from holopool._cli.launcher import add_script_arguments, launch
from holopool._cli.output import print_json
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._memory.info import AllocatorInfo
from holopool._outputs import check_output
from holopool._report.barriers import barriers_of
from holopool._report.summary import caveats
from holopool._report.tables import plain, print_table
from holopool._stats import Snapshot
from holopool._trace.sizing import (
    DEFAULT_HEADROOM,
    YAML_HEADER,
    Sizing,
    as_yaml,
    size,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--headroom",
        default=f"{DEFAULT_HEADROOM:.0%}",
        metavar="PERCENT",
        help="added to what was needed (%(default)s)",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the YAML to FILE")
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    headroom = _read_headroom(options.headroom)
    if options.output:
        check_output(options.output, YAML_HEADER.encode())
    outcome = launch(options, lifts_caps=True)
    pools = [pool for result in outcome.results for pool in result.pools if not pool[0].library]
    code = outcome.code
    sys.stderr.writelines(f"{caveat}\n" for caveat in caveats(outcome.results))
    if not pools:
        print(
            "holopool: the app made no allocator in Python, so there is nothing to size. "
            "`holopool run` shows the rest of its memory",
            file=sys.stderr,
        )
        return outcome.end_as_it_did() or 1
    if code:
        print(
            f"holopool: the app ended with code {code}; these sizes cover it until then",
            file=sys.stderr,
        )

    sizings = [_size(*pool, headroom) for pool in pools]
    text = as_yaml(sizings)
    if options.json:
        print_json({"exit_code": code, "pools": [each.as_json() for each in sizings], "yaml": text})
    else:
        _print(sizings, headroom)
        print(text, end="")
    if options.output:
        if any(_is_config_of(info, options.output) for info, _ in pools):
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


def _size(info: AllocatorInfo, snapshot: Snapshot, headroom: float) -> Sizing:
    configured = info.schema.heap_config(info.settings, cuda=info.heap_config.cuda)
    sizing = size(info, configured, snapshot, headroom)
    return replace(sizing, notes=(*sizing.notes, *barriers_of(info, snapshot).advice))


def _is_config_of(info: AllocatorInfo, path: Path) -> bool:
    section = info.section()
    return section is not None and path.exists() and path.samefile(section.file.path)


def _print(sizings: list[Sizing], headroom: float) -> None:
    columns = ("pool", "class", "configured", "peak in use", "needed", f"with {headroom:.0%} more")
    rows = [
        (
            sizing.name,
            sizing.class_name,
            *map(
                format_size,
                (sizing.configured, sizing.peak_in_use, sizing.peak_reserved, sizing.suggested),
            ),
        )
        for sizing in sizings
    ]
    print_table("Configured against needed", columns, rows)
    for sizing in sizings:
        for note in sizing.notes:
            print(f"{plain(sizing.name)}: {note}")
    print()
