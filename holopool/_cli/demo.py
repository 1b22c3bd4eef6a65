"""Run a sample pipeline, and print its figures."""

import argparse
import os
import resource
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from holopool._cli import samples
from holopool._cli.output import print_json, stdout_kept_clear
from holopool._config.sizes import MB, format_size
from holopool._errors import ConfigError
from holopool._holoscan.installed import holoscan_has_resources
from holopool._outputs import check_output
from holopool._report import picture
from holopool._report.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("app", nargs="?", choices=list(samples.APP_KEYS), default="ultrasound")
    parser.add_argument("--config", type=Path, help="a YAML file to use in place of the app's own")
    parser.add_argument("--input", type=Path, help="a DICOM file to play in place of the sample")
    parser.add_argument(
        "--output", type=Path, help="save a picture of the ultrasound input and result"
    )


def main(options: argparse.Namespace) -> int:
    has_resources = holoscan_has_resources()
    if has_resources is None:
        raise ConfigError("the demo needs Holoscan, and there is none here; install one")
    summary = _run_a_sample(options) if has_resources else _run_on_holoscan_5(options)
    if options.json:
        print_json(summary)
    else:
        print_table(f"holopool demo: {options.app}", None, map(_row, summary.items()))
    return 0


def _run_on_holoscan_5(options: argparse.Namespace) -> dict[str, Any]:
    if options.app != "ultrasound" or options.config or options.input or options.output:
        raise ConfigError("on Holoscan 5 there is only the ultrasound app, with no options")
    from holopool.apps import holoscan5

    with stdout_kept_clear(options.json):
        return holoscan5.main()


def _run_a_sample(options: argparse.Namespace) -> dict[str, Any]:
    takes = {"ultrasound": ("input", "output"), "ecg": ("input",), "cameras": ()}[options.app]
    for name in ("input", "output"):
        if getattr(options, name) and name not in takes:
            raise ConfigError(f"the {options.app} app takes no --{name}")
    if options.output:
        picture.check_format(options.output)
        check_output(options.output, picture.BEGINNING)
    _quieten_holoscan()
    app = samples.load(
        options.app, options.config, **{"input": options.input} if options.input else {}
    )

    with stdout_kept_clear(options.json), Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(options.app, total=None, visible=False)
        log = samples.FrameLog(
            app, lambda done: progress.update(task, completed=done, total=app.frames, visible=True)
        )
        app.run()
    if options.output and app.report.areas:
        last = app.cine[(len(app.report.areas) - 1) % len(app.cine)]
        picture.save_picture(options.output, last, app.report.last_mask)
    return log.summary()


def _quieten_holoscan() -> None:
    # Its errors only repeat the exception that `run()` raises, with a traceback.
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "CRITICAL")
    os.environ.setdefault("HOLOSCAN_EXECUTOR_LOG_LEVEL", os.environ["HOLOSCAN_LOG_LEVEL"])
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    wanted = 32 * MB  # below this, importing Holoscan gives a warning
    if 0 <= soft < wanted and not 0 <= hard < wanted:
        resource.setrlimit(resource.RLIMIT_STACK, (wanted, hard))


def _row(item: tuple[str, Any]) -> tuple[str, str]:
    key, value = item
    name = key.replace("backend", "back_end").replace("warm_up", "warm-up").replace("_", " ")
    if key.endswith("_bytes"):
        return name.removesuffix(" bytes"), format_size(value)
    if key.endswith("_ms"):
        return name.removesuffix(" ms"), "-" if value is None else f"{value:.2f} ms"
    if isinstance(value, dict):
        return name, ", ".join(f"{each}: {count}" for each, count in value.items())
    return name, "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(
        value
    )
