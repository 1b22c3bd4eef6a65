"""`tune`'s advice and `--budget`, on the modelled pipelines, six unedited apps and the samples.

The least that works is found by running the app, with no use of `tune` or of a trace.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.measuring import bounded, row
from benchmarks.workloads import FRAMES, WORKLOADS
from support.allocators import KB, MB
from support.processes import ROOT, SCRIPTS, holopool, private_network, python

RUNS = 20
UNEDITED_APPS = ("replayer", "cupy_chain", "converter", "fan_out", "radar", "tracker")


class App:
    def __init__(self, name, folder, *command, output="", **options):
        """`output` is what it prints if every frame arrives."""
        self.name, self.file = name, Path(folder, f"{name}.yaml")
        self._command, self._output, self._options = command, output, options

    def tune(self):
        command = ("tune", "--json", "--output", self.file, *self._command)
        return json.loads(holopool(*command, **self._options).stdout)

    def run(self, *options, seed=0):
        """Its results, or None if it lost a frame or a request failed."""
        command = ("run", "--json", *options, *self._command)
        run = holopool(*command, code=None, seed=seed, **self._options)
        result = json.loads(run.stdout)
        is_whole = all(line in run.stderr for line in self._output.splitlines())
        failures = sum(pool["failures"] for pool in result["pools"])
        return result if is_whole and not run.returncode and not failures else None

    def repeat(self, what, *options):
        results = [self.run(*options, seed=seed) for seed in range(RUNS)]
        failed = bounded(
            f"Failed runs of {RUNS}, {what}, {self.name}", "runs", results.count(None), 0
        )
        return failed, max(map(waits_of, filter(None, results)), default=0)


def waits_of(result):
    return sum(pool["waits"] for pool in result["pools"])


def calls_of(result):
    return sum(pool["system_calls"] for pool in result["pools"])


def total(tuned, key):
    return sum(pool[key] or 0 for pool in tuned["pools"]) / MB


def least_blocks(app, stages, most_waits=None):
    """Each pool in turn gets one block more until the app runs, and waits no more than that."""
    counts, file = (
        {name: stage["stock"][1] for name, stage in stages.items()},
        app.file.with_suffix(".try"),
    )

    def works():
        entries = {
            name: {
                "applies_to": {"class": "BlockMemoryPool", "operators": [name]},
                "block_size": max(stages[name]["tensors"]),
                "num_blocks": count,
            }
            for name, count in counts.items()
        }
        file.write_text(yaml.safe_dump(entries))
        result = app.run("--config", file)
        return result and (most_waits is None or waits_of(result) <= most_waits)

    for name, stage in stages.items():
        for counts[name] in range(len(stage["tensors"]), stage["stock"][1] + 1):
            if works():
                break
    return sum(-(-max(stages[name]["tensors"]) // 256) * 256 * n for name, n in counts.items()) / MB


def least_budget(app, enough, like=None):
    """`like`: with no more waits than that run, and no memory traded between pools each frame."""

    def works(budget):
        result = app.run("--budget", f"{budget}B")
        if not (result and like):
            return result
        return waits_of(result) <= waits_of(like) and calls_of(result) <= calls_of(like) + 8

    low, high = 0, enough
    while high - low > max(high // 50, KB):
        middle = (low + high) // 2
        low, high = (low, middle) if works(middle) else (middle, high)
    return high / MB


def guaranteed_budget(app, guaranteed):
    return app.repeat("guaranteed budget", "--budget", f"{int(1.1 * guaranteed) + 2 * MB}B")[0]


def modelled(name, stages, folder):
    script = ROOT / "benchmarks/workloads.py"
    app = App(name, folder, script, name, output=f"{FRAMES} frames", runtime="simulated")
    tuned, stock_waits = app.tune(), max(waits_of(app.run(seed=seed)) for seed in range(3))
    failed, waits = app.repeat("tuned", "--config", app.file)
    least, stock = total(tuned, "least"), total(tuned, "configured")
    yield failed
    yield row(f"Tuned total, {name}", "stock config", "MB", total(tuned, "suggested"), stock, 1)
    yield row(f"Most waits, tuned, {name}", "stock config", "waits", waits, stock_waits)
    as_well = least_blocks(app, stages, stock_waits)
    yield row(f"Before headroom, {name}", "least with no more waits", "MB", least, as_well, 1.1)
    yield row(f"Before headroom, {name}", "least that runs", "MB", least, least_blocks(app, stages))
    # Each stage's buffers, and the same again as the next one's message.
    guaranteed = 2 * sum(itertools.chain(*(stage["tensors"] for stage in stages.values())))
    yield guaranteed_budget(app, guaranteed)


def unedited(name, folder):
    """They have no capped pool, so what `tune` gives them is a budget."""
    command = SCRIPTS / f"whole/{name}.py", folder
    counts = Path(folder, "counts.json")
    stock = python("-m", "support.counting", "totals", counts, *command, runtime="simulated")
    app = App(name, folder, *command, output=stock.stdout, runtime="simulated")
    budget, uncapped = app.tune()["budget"], app.run()
    failed, waits = app.repeat("tuned", "--config", app.file, "--budget", f"{budget['suggested']}B")
    peak = sum(json.loads(counts.read_text())[key] for key in ("host_peak", "cuda_peak"))
    yield failed
    yield row(f"Before headroom, {name}", "stock peak", "MB", budget["least"] / MB, peak / MB)
    yield row(f"Most waits, tuned, {name}", "no budget", "waits", waits, waits_of(uncapped))
    measure, least, enough = f"Before headroom, {name}", budget["least"] / MB, budget["suggested"]
    as_well = least_budget(app, enough, uncapped)
    yield row(measure, "least with no more waits", "MB", least, as_well, 1.1)
    yield row(measure, "least that runs", "MB", least, least_budget(app, enough))
    # An operator's peak is its buffers, what it keeps, and its messages.
    guaranteed = sum(use["peak_in_use"] for use in uncapped["operators"])
    yield guaranteed_budget(app, guaranteed)


def sample(name, folder):
    prefix = private_network() if name == "distributed" else ()
    if prefix is None:
        return print("The distributed app is left out: no private network here", file=sys.stderr)
    command = [ROOT / f"apps/{name}.py", ROOT / f"configs/{name}.yaml"]
    if prefix:  # the private network's only interface is loopback
        command.append("--listen-on-every-interface")
    app = App(name, folder, *command, prefix=prefix)
    tuned = app.tune()
    yield app.repeat("tuned", "--config", app.file)[0]
    sizes = total(tuned, "suggested"), total(tuned, "configured")
    yield row(f"Tuned total, {name}", "shipped config", "MB", *sizes, 1)


def measure(cuda):
    """The samples run on the host back end, where their kernels do not take minutes."""
    with tempfile.TemporaryDirectory() as folder:
        if not cuda:
            for config in sorted(ROOT.glob("configs/*.yaml")):
                yield from sample(config.stem, folder)
            return
        python(SCRIPTS / "whole/record.py", folder, runtime="simulated")
        for name, stages in WORKLOADS.items():
            yield from modelled(name, stages, folder)
        for name in UNEDITED_APPS:
            yield from unedited(name, folder)
