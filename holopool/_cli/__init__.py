"""The `holopool` command. Each subcommand is a module with `add_arguments` and `main`."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from holopool._cli import check, compare, demo, doctor, replay, report, run, tune
from holopool._cli.launcher import shield_the_apps_arguments
from holopool._errors import ConfigError, CudaError, OutOfMemoryError
from holopool._trace.reader import TraceError

_EXIT_CODES = "exit codes: 0 all is well; 1 a fault was found or a run failed; 2 bad usage or input"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="holopool", description="Memory allocators for NVIDIA Holoscan.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"holopool {version('holopool')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, doctor, run, compare, check, tune, report, replay):
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, epilog=_EXIT_CODES)
        command.add_argument("--json", action="store_true", help="print the figures as JSON")
        command.set_defaults(main=module.main)
        module.add_arguments(command)
    argv = sys.argv[1:] if argv is None else argv
    starts_an_app = bool(argv) and argv[0] in ("run", "tune")
    options = parser.parse_args(shield_the_apps_arguments(argv) if starts_an_app else argv)

    try:
        code: int = options.main(options)
    except (ConfigError, TraceError, OSError) as error:
        return _fail(error, 2)
    except (CudaError, OutOfMemoryError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return 130
    return code


def _fail(error: Exception, code: int) -> int:
    print(f"holopool: {error}", file=sys.stderr)
    return code
