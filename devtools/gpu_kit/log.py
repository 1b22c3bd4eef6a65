"""The folder that pytest's plugin writes and the kit's runner reads. It needs no pytest."""

import hashlib
import json


def write_outcome(folder, outcome):
    with (folder / "outcomes.jsonl").open("a") as file:
        print(json.dumps(outcome), file=file)


def read_outcomes(folder):
    """The latest for each test."""
    path = folder / "outcomes.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {each["test"]: each for each in map(json.loads, lines)}


def stack_file(folder, test):
    return folder / f"{hashlib.sha1(test.encode()).hexdigest()}.stacks"
