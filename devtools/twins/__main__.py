"""Runs generated apps with and without holopool. Fails on any fault."""

import argparse
import itertools
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from simulator import build
from twins import gates, runs, tally
from twins.diagnose import diagnose, smallest_with
from twins.generate import draw
from twins.source import source_of
from twins.starts import differences
from twins.symptoms import InvalidTwinError


def write(plan, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source_of(plan))


def commands_for(plan, path, mode, seed, cuda_runtime):
    """The shell commands that run the app by hand, on stock and then in this mode."""
    python = sys.executable
    variables = runs.variables_to_repeat(plan, cuda_runtime, seed)
    if runs.runtime_of(plan, cuda_runtime) == "simulated":
        python += " -m simulator"
    app = shlex.join([str(path), *runs.arguments_of(plan)])
    ours = {"run": ["run"], "budget": ["tune", "run --budget SIZE"], "sanitize": ["run --sanitize"]}
    launchers = ["", *(f"-m holopool {each} " for each in ours[mode])]
    return [f"{variables} {python} {launcher}{app}" for launcher in launchers]


def try_plan(plan, seed, options):
    """Returns a report of its faults, or None."""
    path = options.output / f"twin_{seed}.py"
    how = {"cuda_runtime": "gpu" if options.gpu else "simulated", "seed": seed}
    if options.every_start:
        lines = differences(plan, **how)
        return "\n  ".join([f"Seed {seed}:", *lines]) if lines else None
    try:
        symptoms = diagnose(plan, **how)
    except InvalidTwinError as error:
        write(error.plan, path)
        return f"Seed {seed}: {path} goes wrong on stock, with {error}"
    if not symptoms:
        return None

    symptom = symptoms[0]
    if not options.no_shrink:
        plan = smallest_with(symptom, plan, **how)
    write(plan, path)
    lines = [*map(str, symptoms), f"The first is in {plan}. To see it:"]
    lines += commands_for(plan, path, symptom.mode, **how)
    return "\n  ".join([f"Seed {seed}:", *lines])


def try_gates(seeds, options):
    runtime, total = "gpu" if options.gpu else "simulated", 0
    trials = {
        "planted": gates.problems_of_a_planted_fault,
        "correct": gates.problems_of_a_correct_app,
    }
    for name in [options.gates] if options.gates in trials else trials:
        wrong = 0
        with ThreadPoolExecutor(os.cpu_count() + 1) as workers:
            results = workers.map(trials[name], seeds, itertools.repeat(runtime))
            for seed, (plan, problems) in zip(seeds, results, strict=True):
                if problems:
                    wrong += 1
                    write(plan, path := options.output / f"{name}_{seed}.py")
                    print(f"Seed {seed}, {path}:", *problems[:5], sep="\n  ", flush=True)
        print(f"Of {len(seeds)} {name} apps, {wrong} got a wrong verdict.", flush=True)
        total += wrong
    return int(total > 0)


def main():
    parser = argparse.ArgumentParser(prog="make twins", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="in place of --first and --count")
    parser.add_argument("--first", type=int, default=0, help="the first seed (%(default)s)")
    parser.add_argument("--count", type=int, default=300, help="(%(default)s)")
    parser.add_argument("--output", type=Path, default=build.BUILD / "twins", metavar="FOLDER")
    parser.add_argument(
        "--write", action="store_true", help="only write the apps, and their commands"
    )
    parser.add_argument("--no-shrink", action="store_true", help="leave a failing app as it is")
    parser.add_argument(
        "--every-start", action="store_true", help="compare the ways of starting each app"
    )
    parser.add_argument(
        "--gates",
        choices=("planted", "correct", "both"),
        help="try the sanitizer, --fail-on and compare on apps with a fault, or with none",
    )
    parser.add_argument("--gpu", action="store_true", help="use a GPU, not the simulator")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    if not seeds:
        parser.error("there are no seeds to try; give a --count of 1 or more")
    if options.gates:
        return try_gates(seeds, options)
    if options.write:
        for seed in seeds:
            write(plan := draw(seed), path := options.output / f"twin_{seed}.py")
            runtime = "gpu" if options.gpu else "simulated"
            print(*commands_for(plan, path, "run", seed, runtime), sep="\n")
        return 0

    faulty = 0
    with ThreadPoolExecutor(os.cpu_count() + 1) as workers:  # a twin also sleeps
        tries = workers.map(lambda seed: try_plan(draw(seed), seed, options), seeds)
        for done, report in enumerate(tries, 1):
            faulty += bool(report)
            if report or done % 25 == 0:
                print(report or f"{done} of {len(seeds)} done.", flush=True)
    print(f"Of {len(seeds)} twins, {faulty} showed a fault.")
    for line in tally.lines():
        print(line)
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
