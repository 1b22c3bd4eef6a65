"""Check what is installed, and on a GPU run a self-test. Each fault comes with its fix."""

import argparse
from dataclasses import asdict

from holopool._cli import checks
from holopool._cli.checks.check import Check
from holopool._cli.output import print_json
from holopool._report.tables import plain, print_table
from holopool._supervisor import patches

_PATCH_COLUMNS = ("library", "what", "when", "why")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(options: argparse.Namespace) -> int:
    report = checks.examine()
    if options.json:
        print_json({"ok": not report.faults} | asdict(report) | {"patches": _patches()})
    else:
        _print(report)
    return 1 if report.faults else 0


def _print(report: checks.Report) -> None:
    rows = [(it.library, ", ".join(it.targets.split()), _when(it), it.reason) for it in patches.ALL]
    print_table("What holopool changes in other libraries", _PATCH_COLUMNS, rows)
    _print_checks("Installed and loaded", report.checks)
    if report.gpu is None:
        print("There is no GPU, so the self-test did not run.")
    else:
        title = f"Self-test on {report.gpu}, in {report.self_test_seconds:.1f} s"
        _print_checks(title, report.self_test)
    for check in report.checks + report.self_test:
        if check.fix:
            print(plain(f"To fix {check.name}: {check.fix}"))
    count = len(report.faults)
    print(f"{count} fault{'s' * (count > 1)} found." if count else "No fault found.")


def _when(patch: patches.Patch) -> str:
    if not patch.is_allowed:
        return "never, since HOLOPOOL_WATCH is off"
    return patch.when + (", unless HOLOPOOL_WATCH=0" if patch.is_optional else "")


def _patches() -> list[dict[str, object]]:
    return [asdict(each) | {"targets": each.targets.split()} for each in patches.ALL]


def _print_checks(title: str, results: list[Check]) -> None:
    rows = [(each.name, each.status, each.detail) for each in results]
    print_table(title, ("check", "result", "detail"), rows)
