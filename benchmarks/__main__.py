"""Measures holopool and its peers side by side, each group in a process of its own."""

import argparse
import importlib
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import measuring
from benchmarks.runtimes import open_runtime
from simulator import build

# The runtimes of each group. "cuda" is the GPU where there is one, and else the simulator.
GROUPS = {
    "gxf_pairs": ["cuda"],
    "python_pairs": ["cuda", "host"],
    "libraries": ["cuda", "host"],
    "cuda_calls": ["simulated"],
    "growth": ["simulated"],
    "scaling": ["cuda"],
    "footprint": ["cuda", "host"],
    "waste": ["simulated"],
    "steady": ["cuda", "host"],
    "frames": ["host", "cuda"],
    "large_apps": ["host"],
    "threshold": ["host"],
    "pages": ["host"],
    "frame_rate": ["cuda"],
    "executable": ["host"],
    "tracing": ["host"],
    "sanitizer": ["host"],
    "twin_times": ["simulated"],
    "tuning": ["host", "simulated"],
}
SLOW = {"tuning", "threshold"}
NEED_NO_HOLOSCAN = {"python_pairs", "libraries", "scaling", "footprint", "pages", "tracing"}
_COUNTS = {"calls": "CUDA calls", "switches": "Context switches"}
RESULTS = build.BUILD / "benchmarks.json"


def hardware():
    from holopool import _core
    from holopool._cudart import count_devices

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ("holoscan-cu12", "holoscan-cu13", "cupy-cuda12x", "cupy-cuda13x", "numpy", "torch")
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "gpu": _core.device_name(0) if count_devices()[0] else None,
        "python": platform.python_version(),
    } | {name: version for name in packages if (version := build.version_of(name))}


def measure_here(group, runtime, path, short):
    if short:
        measuring.ROUNDS //= 10
    cuda = open_runtime(runtime)
    rows = importlib.import_module(f"benchmarks.{group}").measure(cuda)
    Path(path).write_text(json.dumps([row | {"runtime": runtime} for row in rows]))


def measure_apart(group, runtime, short):
    print(f"Measuring {group} ({runtime})", file=sys.stderr)
    quiet = {"HOLOSCAN_LOG_LEVEL": "ERROR", "PYTHONWARNINGS": "ignore:Current stack size"}
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-m", "benchmarks", "--here", group, runtime, file.name]
        command += ["--short"] * short
        subprocess.run(command, env=quiet | os.environ, stdout=sys.stderr, check=True)
        return json.load(file)


def figures(summary, unit):
    values = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in summary.values())
    return f"{' / '.join(values)} {unit}" if summary else ""


def print_table(machine, rows):
    print(", ".join(f"{key}: {value}" for key, value in machine.items()))
    print("Times are median / p99 / p99.9. On the simulator they are host cost only.\n")
    table = [
        ("Measure", "Runs on", "Ours", "Against", "Theirs", "Ratio", "Target", *_COUNTS.values()),
        ("---",) * 9,
    ]
    for row in rows:
        sides = [figures(row[side], row["unit"]) for side in ("ours", "theirs")]
        ratio = "" if row["ratio"] is None else f"{row['ratio']:.2f}"
        ratio += "" if row["by"] == "median" else f" ({row['by']})"
        verdict = "met" if row["met"] else "MISSED"
        target = "" if row["most"] is None else f"≤ {round(row['most'], 2):g}, {verdict}"
        counts = [" against ".join(f"{n:.3g}" for n in row[key] or ()) for key in _COUNTS]
        table.append(
            (
                row["measure"],
                row["runtime"],
                sides[0],
                row["peer"],
                sides[1],
                ratio,
                target,
                *counts,
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        help=f"of {', '.join(GROUPS)}; default: all but {' and '.join(sorted(SLOW))}",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--short", action="store_true", help="time a tenth of the pairs")
    parser.add_argument(
        "--only", action="append", choices=["gpu", "simulated", "host"], help="run on these alone"
    )
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return measure_here(*options.here, options.short)
    for group in set(options.groups) - GROUPS.keys():
        parser.error(f"there is no group {group!r}; choose from {', '.join(GROUPS)}")

    machine, rows = hardware(), []
    cuda = "gpu" if machine["gpu"] and "simulated" not in (options.only or ()) else "simulated"
    for group in options.groups or [group for group in GROUPS if group not in SLOW]:
        if group not in NEED_NO_HOLOSCAN and not importlib.util.find_spec("holoscan"):
            print(f"Leaving out {group}, which needs Holoscan", file=sys.stderr)
            continue
        for runtime in (cuda if each == "cuda" else each for each in GROUPS[group]):
            if runtime in (options.only or [runtime]):
                rows += measure_apart(group, runtime, options.short)

    text = json.dumps({"hardware": machine, "rows": rows}, indent=1)
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(text)
    print(text) if options.json else print_table(machine, rows)
    print(f"The JSON is in {os.path.relpath(RESULTS)}", file=sys.stderr)


if __name__ == "__main__":
    main()
