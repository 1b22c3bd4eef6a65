"""Runs seeded random pipelines, in twice as many processes as there are CPUs."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support.processes import SCRIPTS, python

_GRAPHS = SCRIPTS / "pipeline/random_graphs.py"
# Each with its command, the graphs that a process runs, and one in how many of `--graphs` it gets.
KINDS = {
    "a pool": ((_GRAPHS,), 10, 1),
    "a budget": ((SCRIPTS / "sizes/random_graph.py",), 1, 4),
    "a sanitized pool": (("-m", "holopool", "run", "--sanitize", _GRAPHS), 5, 5),
}


def outcomes(command, batch, share, first):
    arguments = (*command, "cuda", first, batch, share)
    result = python(*arguments, runtime="simulated", seed=first, code=None, races=True)
    has_findings = "--sanitize" in command and "the sanitizer found nothing" not in result.stderr
    if result.returncode or "[simulator]" in result.stderr or has_findings:
        print(f"From seed {first}, with {share:.0%} of the room:\n{result.stderr[-3000:]}")
        return ["FAILED"]
    return result.stdout.split()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--only", choices=KINDS)
    options, failed = parser.parse_args(), False
    for kind in [options.only] if options.only else KINDS:
        command, batch, rarity = KINDS[kind]
        for count, share in ((options.graphs, 1), (options.graphs // 5, 0.5)):
            with ThreadPoolExecutor(2 * os.cpu_count()) as busy:
                seeds = range(0, count // rarity, batch)
                results = busy.map(partial(outcomes, command, batch, share), seeds)
                counts = Counter(word for words in results for word in words)
            print(f"With {kind} of {share:.0%} of the guaranteed size: {dict(counts)}", flush=True)
            failed |= "FAILED" in counts
    return failed


if __name__ == "__main__":
    sys.exit(main())
