"""Runs seeded random pipelines, in twice as many processes as there are CPUs."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support.processes import SCRIPTS, python

# Each with its script, the graphs that a process runs, and one in how many of `--graphs` it gets.
KINDS = {
    "a pool": ("pipeline/random_graphs.py", 10, 1),
    "a budget": ("sizes/random_graph.py", 1, 4),
}


def outcomes(script, batch, share, first):
    arguments = (SCRIPTS / script, "cuda", first, batch, share)
    result = python(*arguments, runtime="simulated", seed=first, code=None)
    if result.returncode or "[simulator]" in result.stderr:
        print(f"From seed {first}, with {share:.0%} of the room:\n{result.stderr[-3000:]}")
        return ["FAILED"]
    return result.stdout.split()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--only", choices=KINDS)
    options, failed = parser.parse_args(), False
    for kind in [options.only] if options.only else KINDS:
        script, batch, rarity = KINDS[kind]
        for count, share in ((options.graphs, 1), (options.graphs // 5, 0.5)):
            with ThreadPoolExecutor(2 * os.cpu_count()) as busy:
                seeds = range(0, count // rarity, batch)
                results = busy.map(partial(outcomes, script, batch, share), seeds)
                counts = Counter(word for words in results for word in words)
            print(f"With {kind} of {share:.0%} of the guaranteed size: {dict(counts)}", flush=True)
            failed |= "FAILED" in counts
    return failed


if __name__ == "__main__":
    sys.exit(main())
