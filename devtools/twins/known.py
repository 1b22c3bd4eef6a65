"""The faults that holopool is known to have, by cause. Delete an entry when you fix its cause.

Each has a small example, which `make test` runs as a strict expected failure. So a fix that leaves
its entry here fails the tests, and from then on the generator reports that symptom as new.
An example that depends on the machine's speed is not run there, since no test is timed.
"""

from dataclasses import dataclass

from twins.plan import KB, MB, Plan, chain
from twins.traits import without


@dataclass(frozen=True)
class Cause:
    name: str
    traits: tuple[str, ...]  # an app with none of these cannot show it
    symptoms: dict[str, str]  # each kind that it can give, with words that are in its detail
    example: Plan
    shows: tuple[str, str]  # the mode and the kind of the example's symptom
    depends_on_speed: bool = False

    def may_explain(self, plan, symptom):
        words = self.symptoms.get(symptom.kind)
        return plan.has(*self.traits) and words is not None and words in symptom.detail

    def removed_from(self, plan):
        return without(plan, self.traits)


CAUSES = [
    Cause(
        "frames that wait for a fence take another step of their pool",
        ("OnStreamOrdered", "OnRmm"),
        {"device memory": "against"},
        chain(("OnDevice", MB), "Converter OnStreamOrdered", "OnDevice KeepsAHistory", frames=24),
        ("run", "device memory"),
    ),
    Cause(
        "under a budget, arrays that keep growing cost a free for each outgrown slab",
        ("Grows", "KeepsAGrowingArray"),
        {"blocking calls": ""},
        chain(("OnDevice Grows", 8 * MB), ("OnDevice", 8 * MB), ("OnDevice", 300 * KB), frames=6),
        ("budget", "blocking calls"),
    ),
    Cause(
        "in a short run, the temporaries of graphs that have ended look like a leak",
        ("CapturesEachFrame",),
        {"unwatched": "tune gave no budget"},
        chain("OnDevice CapturesEachFrame", "OnDevice", frames=16),
        ("budget", "unwatched"),
        depends_on_speed=True,
    ),
]
