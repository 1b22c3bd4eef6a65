"""Runs seeded random pipelines, in twice as many processes as there are CPUs."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.processes import SCRIPTS, python

BATCH = 10


def outcomes(first, share):
    arguments = (SCRIPTS / "pipeline/random_graphs.py", "cuda", first, BATCH, share)
    result = python(*arguments, runtime="simulated", code=None)
    if result.returncode or "[simulator]" in result.stderr:
        print(f"From seed {first}, with {share:.0%} of the room:\n{result.stderr[-3000:]}")
        return ["FAILED"]
    return result.stdout.split()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=500)
    graphs, failed = parser.parse_args().graphs, False
    for count, share in ((graphs, 1), (graphs // 5, 0.5)):
        with ThreadPoolExecutor(2 * os.cpu_count()) as busy:
            seeds = range(0, count, BATCH)
            results = busy.map(outcomes, seeds, [share] * len(seeds))
            counts = Counter(word for words in results for word in words)
        print(f"With {share:.0%} of the guaranteed size: {dict(counts)}", flush=True)
        failed |= "FAILED" in counts
    return failed


if __name__ == "__main__":
    sys.exit(main())
