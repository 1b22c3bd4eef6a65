"""Check what is installed, and on a GPU run a self-test. Each fault comes with its fix."""

import argparse
from dataclasses import asdict

from holopool._cli import checks
from holopool._cli.checks.finding import Finding
from holopool._cli.output import print_json
from holopool._report.tables import plain, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(options: argparse.Namespace) -> int:
    report = checks.examine()
    if options.json:
        print_json({"ok": not report.faults} | asdict(report))
    else:
        _print(report)
    return 1 if report.faults else 0


def _print(report: checks.Report) -> None:
    _print_findings("Installed and loaded", report.checks)
    if report.gpu is None:
        print("There is no GPU, so the self-test did not run.")
    else:
        title = f"Self-test on {report.gpu}, in {report.self_test_seconds:.1f} s"
        _print_findings(title, report.self_test)
    for finding in report.checks + report.self_test:
        if finding.fix:
            print(plain(f"To fix {finding.name}: {finding.fix}"))
    count = len(report.faults)
    print(f"{count} fault{'s' * (count > 1)} found." if count else "No fault found.")


def _print_findings(title: str, findings: list[Finding]) -> None:
    rows = [(each.name, each.status, each.detail) for each in findings]
    print_table(title, ("check", "result", "detail"), rows)
