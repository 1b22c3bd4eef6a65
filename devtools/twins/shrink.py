"""Makes a plan smaller, for as long as it still goes wrong."""

from dataclasses import replace

from twins.traits import SIZES, STAGE_RULES, is_valid


def shrink(plan, still_fails):
    """Takes the first smaller plan that fails, until none does."""
    tried = {plan}
    while True:
        for candidate in _smaller(plan):
            if candidate not in tried and is_valid(candidate):
                tried.add(candidate)
                if still_fails(candidate):
                    plan = candidate
                    break
        else:
            return plan


def _smaller(plan):
    """The boldest changes come first, since each try takes seconds."""
    for copies in (1, plan.copies // 2):
        yield replace(plan, copies=max(copies, 1))
    yield replace(plan, traits=())
    for stage in reversed(plan.stages):
        yield from _without_stage(plan, stage)
    for stage in plan.stages:
        yield plan.with_stage(replace(stage, traits=()))
    for trait in (*plan.traits, *filter(plan.has, reversed(STAGE_RULES))):
        yield plan.without(trait)
    for stage in plan.stages:
        for trait in stage.traits:
            yield plan.with_stage(replace(stage, traits=_less(stage.traits, trait)))
        for sender in stage.senders:
            yield plan.with_stage(replace(stage, senders=_less(stage.senders, sender)))
    for frames in (2, plan.frames // 2):
        yield replace(plan, frames=min(plan.frames, max(frames, 2)))
    for stage in plan.stages:
        smaller = [size for size in SIZES if size < stage.size]
        for size in smaller[2:3] + smaller[-1:]:
            yield plan.with_stage(replace(stage, size=size))


def _less(names, name):
    return tuple(each for each in names if each != name)


def _without_stage(plan, gone):
    """Its receivers take its first sender in its place, or else do without."""
    for substitute in dict.fromkeys([gone.senders[:1], ()]):
        stages = [
            replace(it, senders=tuple(dict.fromkeys(_less(it.senders, gone.name) + substitute)))
            if gone.name in it.senders
            else it
            for it in plan.stages
            if it != gone
        ]
        yield replace(plan, stages=tuple(stages))
