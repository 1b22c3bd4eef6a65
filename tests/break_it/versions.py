"""Installs each Holoscan in turn beside our wheel, and runs the tests that depend on its version.

Then it installs older ones, which `run`, `doctor` and the import must refuse in one sentence.
"""

import json
import subprocess
import sys

from simulator import build
from support.processes import ROOT, environment

HOME = ROOT / ".venv-versions"
PYTHON = HOME / "bin/python"
TOO_OLD = {"3.7": "holoscan-cu12", "3.5": "holoscan", "2.9": "holoscan"}
TESTS = (
    "versions",
    "executables",
    "drop_in",
    "cpp_operators",
    "pipeline",
    "back_pressure",
    "releases",
)


def install(package, version):
    pip = (PYTHON, "-m", "pip")
    build.run(*pip, "uninstall", "--yes", "holoscan", "holoscan-cu12")
    build.run(*pip, "install", "--no-deps", f"{package}=={version}.*")
    build.run(PYTHON, "-c", "")  # the wheel makes its links as Python starts


def works(version):
    install("holoscan-cu12", version)
    files = [f"tests/apps/test_{name}.py" for name in TESTS]
    command = [
        HOME / "bin/pytest",
        "-n",
        "2",
        "-q",
        "--dist",
        "worksteal",
        "-m",
        "not slow",
        *files,
    ]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def is_refused(version):
    install(TOO_OLD[version], version)

    def run(*arguments):
        options = {"cwd": HOME, "env": environment(), "capture_output": True, "text": True}
        return subprocess.run([PYTHON, *arguments], **options)

    refusal = run("-m", "holopool", "run", "-c", "import holoscan.core")
    doctor = json.loads(run("-m", "holopool", "doctor", "--json").stdout)["checks"][0]["detail"]
    said = [refusal.stderr, doctor, run("-c", "import holopool.resources").stderr.splitlines()[-1]]
    is_clear = all(f"this is Holoscan {version}" in each for each in said)
    return is_clear and (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)


def main(wheel, *versions):
    if not HOME.exists():
        build.run(sys.executable, "-m", "venv", HOME)
    install("holoscan-cu12", "4.6")
    build.run(
        PYTHON,
        "-m",
        "pip",
        "install",
        "holoscan-cu12",
        "hypothesis",
        "pytest-timeout",
        "pytest-xdist",
    )
    build.run(PYTHON, ROOT / "install.py", "cu12", wheel)
    outcomes = {version: works(version) for version in versions}
    outcomes |= {f"refusal of {version}": is_refused(version) for version in TOO_OLD}
    for name, passed in outcomes.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return not all(outcomes.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
