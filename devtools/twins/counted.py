"""Compares the bytes that holopool counted under each operator with the generator's own record."""

from collections import Counter

from twins.plan import ROW_SIZE
from twins.traits import THREADED, Place

# The bytes of a C++ operator's output, for each byte of its input.
_OUTPUT_SIZES = {"Converter": 4, "Segmenter": 1 / 3, "Replayer": 1, "Ping": 1}


def expected_bytes(plan, stock):
    """By operator and source. A C++ operator's are its frames, from whatever pool."""
    expected = Counter(
        {tuple(key.split()): size for key, size in stock.figures["allocated"].items()}
    )
    for stage in plan.stages:
        place = sized = Place(stage, plan)
        while sized.has("Converter", "Segmenter"):
            sized = sized.senders[0]
        for kind, share in _OUTPUT_SIZES.items():
            if place.has(kind) and place.sends_device_memory:
                frame = int(sized.stage.size // ROW_SIZE * ROW_SIZE * share)
                for copy in range(plan.copies):
                    expected[f"{stage.name}_{copy}", "pool"] = (
                        frame * plan.frames * (1 + plan.has("RunsTwice"))
                    )
    return expected


def counted_bytes(plan, results):
    counted = Counter()
    for row in results.get("operators", ()):
        if row["memory"] != "system":
            source = row["source"] if row["source"] in ("CuPy", "CUDA") else "pool"
            counted[row["operator"], source] += row["allocated"]
            # An estimate is of a peak, and not of all the runs together.
            estimate = row["peak_in_use"] * row["estimated"] * (1 + plan.has("RunsTwice"))
            counted[row["operator"], "estimate"] += estimate
    return counted


def share_counted(plan, ours, stock):
    """The bytes under the right operator, those that have no name by design, and all of them."""
    expected, counted = expected_bytes(plan, stock), counted_bytes(plan, ours.results)
    right = sum((expected & counted).values())
    missing = expected - counted
    # Where operators ran at the same time, an estimate is under no name.
    nameless = sum(size for (_, source), size in missing.items() if source == "estimate")
    return right, nameless * plan.has(*THREADED), sum(expected.values())


def falsely_estimated(plan, ours, stock):
    """The operators with an estimate that is larger than what they took unseen."""
    expected = expected_bytes(plan, stock)
    extra = counted_bytes(plan, ours.results) - expected
    leakers = {stage.name for stage in plan.stages if "LeaksCudaMemory" in stage.traits}

    def most_seen_at_once(name):
        """An estimate shares its row, and so its peak, with the CUDA calls that were seen."""
        is_all_kept = name.rpartition("_")[0] in leakers
        return expected[name, "CUDA"] // (1 if is_all_kept else plan.frames)

    return [
        name
        for (name, source), size in extra.items()
        if source == "estimate" and name != "(unnamed)" and size > most_seen_at_once(name)
    ]
