"""Run an unmodified app with its caps lifted, and print the sizes that it needs."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from holopool._cli.launcher import (
    Watched,
    Watcher,
    add_script_arguments,
    read_script,
    run_script,
)
from holopool._cli.output import check_output, print_json
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._report.barriers import barriers_of
from holopool._report.tables import plain, print_table
from holopool._trace.sizing import (
    DEFAULT_HEADROOM,
    YAML_HEADER,
    Sizing,
    as_yaml,
    size,
    without_caps,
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
    headroom, source = _read_headroom(options.headroom), read_script(options.script)
    if options.output:
        check_output(options.output, YAML_HEADER.encode())
        options.output = options.output.absolute()  # the app may change folder
    watcher = Watcher(adjust=without_caps)
    code = run_script(source, options, watcher)
    if not watcher.watched:
        print(
            "holopool: the app made no allocator in Python, so nothing was measured",
            file=sys.stderr,
        )
        return code or 1
    if code:
        print(
            f"holopool: the app ended with code {code}; these sizes cover it until then",
            file=sys.stderr,
        )

    sizings = [_size(watched, headroom) for watched in watcher.watched.values()]
    text = as_yaml(sizings)
    if options.json:
        print_json({"exit_code": code, "pools": [each.as_json() for each in sizings], "yaml": text})
    else:
        _print(sizings, headroom)
        print(text, end="")
    if options.output:
        if any(_is_config_of(watched, options.output) for watched in watcher.watched.values()):
            raise ConfigError(f"{options.output} is the app's own config; choose another name")
        options.output.write_text(text, encoding="utf-8")
    return code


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


def _size(watched: Watched, headroom: float) -> Sizing:
    info = watched.info
    configured = info.schema.heap_config(info.settings, cuda=info.heap_config.cuda)
    snapshot = watched.heap.snapshot()
    sizing = size(info, configured, snapshot, headroom)
    return replace(sizing, notes=(*sizing.notes, *barriers_of(info, snapshot).advice))


def _is_config_of(watched: Watched, path: Path) -> bool:
    section = watched.info.section()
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
