"""List the allocator sections of a config file, and report its faults. It needs no GPU."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

from holopool._cli.output import print_json
from holopool._config.file import ConfigFile
from holopool._config.schemas import APPLIES_TO, BLOCK, AllocatorSchema, Settings, is_size_key
from holopool._config.sections import Section, is_allocator, mappings, stray_parameters
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._report.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="config.yaml")


def main(options: argparse.Namespace) -> int:
    try:
        sections, faults, cautions = _check(ConfigFile(options.config))
    except ConfigError as error:
        sections, faults, cautions = [], [str(error)], []
    total = sum(section["limit"] or 0 for section in sections)

    if options.json:
        print_json({"sections": sections, "total": total, "faults": faults, "warnings": cautions})
    else:
        _print(sections, total, bool(faults))
        for message in cautions + faults:
            print(message, file=sys.stderr)
    return 1 if faults else 0


def _check(file: ConfigFile) -> tuple[list[dict[str, Any]], list[str], list[str]]:
    sections, faults, cautions = [], list[ConfigError](), []
    for section in mappings(file):
        faults += file.duplicate_faults(section.entry.node)
        if not (section.path and is_allocator(section)):
            faults += stray_parameters(section)
            continue
        schema = section.likely_schema()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            given, wrong = section.read_as(schema)
        where = f"{file.path}:{section.entry.line}: warning: in section {section.name!r},"
        cautions += [f"{where} {warning.message}" for warning in caught]
        faults += wrong
        try:
            if not wrong:
                sections.append(_describe(section, schema, given))
        except ConfigError as error:
            faults.append(section.fault(error))
    return sections, list(dict.fromkeys(map(str, faults))), cautions


def _describe(section: Section, schema: AllocatorSchema, given: Settings) -> dict[str, Any]:
    if schema is BLOCK and not {"block_size", "num_blocks"} <= given.keys():
        settings, limit = given, None  # apps often work these out in code
    else:
        settings = schema.complete({"storage_type": "device"} | given if schema is BLOCK else given)
        limit = schema.heap_config(settings, cuda=True).cap
    sizes = {
        key: value
        for key, value in settings.items()
        if (is_size_key(key) or key == "num_blocks") and value is not None
    }
    described = {"name": section.name, "class": schema.name, "sizes": sizes, "limit": limit}
    return described | ({APPLIES_TO: str(pool)} if (pool := section.applies_to()) else {})


def _print(sections: list[dict[str, Any]], total: int, faulty: bool) -> None:
    for section in sections:
        rows = [
            (key, f"{value:,}" + (" bytes" if is_size_key(key) else ""))
            for key, value in section["sizes"].items()
        ]
        rows += [("applies to", section[APPLIES_TO])] if APPLIES_TO in section else []
        cap = "none in this file" if section["limit"] is None else f"{section['limit']:,} bytes"
        print_table(f"{section['name']} ({section['class']})", None, [*rows, ("cap", cap)])
    if sections:
        print(f"Total of the caps: {total:,} bytes ({format_size(total)})")
    elif not faulty:
        print("The file has no allocator section.")
