"""Draws a plan from a seed."""

import random
from dataclasses import replace

from twins.plan import KB, MB, Plan, Stage
from twins.traits import APP_GROUPS, LATE_READS, SIZES, STAGE_GROUPS, STOCK_POOLS, STREAMS, is_valid

_MOST_TRAFFIC = 150 * MB  # all the frames of a run, so that a twin takes seconds on the simulator


def draw(seed):
    dice = random.Random(seed)
    plan = _draw_graph(dice)
    # Each app leaves out many groups. So one has a trait in several places, and one trait's fault
    # does not hide another's in every app.
    share = dice.choice([0.4, 0.6, 0.9])
    uses_a_gpu = dice.random() < 0.85
    for group in STAGE_GROUPS:
        is_used = uses_a_gpu if "OnDevice" in group.rules else dice.random() < share
        for index in range(len(plan.stages)) if is_used else ():
            if dice.random() < group.chance:
                plan = _with_one_of(group, dice, plan, plan.stages[index])
    plan = _with_a_late_reader(random.Random(f"late reader {seed}"), plan)
    for group in APP_GROUPS:
        if dice.random() < group.chance:
            plan = _with_one_of(group, dice, plan)
    return plan


def _draw_graph(dice):
    copies = dice.choice([1] * 12 + [3, 20])
    sizes = [each for each in SIZES if copies == 1 or each <= 60 * KB]
    sizes = dice.sample(sizes, dice.randint(1, 3))
    stages, sources = [], dice.choice([1, 1, 1, 2, 3])
    for number in range(sources + dice.randint(1, 5 if copies == 1 else 2)):
        senders = []
        if number >= sources:
            ends = [it for it in stages if not any(it.name in each.senders for each in stages)]
            senders = [dice.choice(ends if dice.random() < 0.7 else stages)]
            others = [each for each in stages if each not in senders]
            senders += dice.sample(others, min(len(others), dice.choice([0, 0, 0, 1, 1, 2])))
        names = tuple(sorted(each.name for each in senders))
        stages.append(Stage(f"stage_{number}", names, size=dice.choice(sizes)))
    affordable = _MOST_TRAFFIC // (copies * sum(each.size for each in stages))
    frames = max(4, min(dice.choice([6, 12, 24, 40]), affordable, 240 // copies))
    return Plan(tuple(stages), frames=frames, copies=copies)


def _with_a_late_reader(dice, plan):
    """Perhaps one more branch, whose sink lets go of a C++ operator's frames before it reads them.

    That is where a pool can give a wrong frame, and the groups alone seldom draw it.
    """
    if dice.random() > 0.2:
        return plan
    stream = dice.choice(STREAMS)
    reads = dice.choice([(stream, "ReadsLate"), *((each,) for each in LATE_READS)])
    size = dice.choice([each for each in SIZES if each <= 60 * KB])
    traits = ((), ("Converter", dice.choice(STOCK_POOLS)), ("OnDevice", *reads))
    for number, own in enumerate(traits, len(plan.stages)):
        senders = (f"stage_{number - 1}",) * bool(own)
        plan = replace(plan, stages=(*plan.stages, Stage(f"stage_{number}", senders, own, size)))
    return plan


def _with_one_of(group, dice, plan, stage=None):
    """The plan as it was, if no trait of the group fits."""
    for name in dice.sample(list(group.rules), len(group.rules)):
        if stage is None:
            changed = replace(plan, traits=(*plan.traits, name))
        else:
            # These run on the device, or wherever their input is, whatever was drawn before.
            is_placed = name in ("Converter", "Segmenter", "Forwards")
            kept = [each for each in stage.traits if not (is_placed and each == "OnDevice")]
            changed = plan.with_stage(replace(stage, traits=(*kept, name)))
        if is_valid(changed):
            return changed
    return plan
