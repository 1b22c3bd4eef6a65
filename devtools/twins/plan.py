"""What an app is made of. A plan holds no code, so it is easy to draw, to check and to shrink."""

from dataclasses import dataclass, replace

KB, MB = 2**10, 2**20
ROW_SIZE = 24  # a frame is rows of 8 RGB pixels, which is also 3 words of 64 bits


@dataclass(frozen=True)
class Stage:
    """One operator. With no traits it is a plain one in Python, which works with NumPy."""

    name: str
    senders: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    size: int = 4 * KB  # of the frames that it makes, in bytes

    def has(self, *traits):
        return any(each in self.traits for each in traits)


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]  # each after its senders
    traits: tuple[str, ...] = ()  # of the app as a whole
    frames: int = 6
    copies: int = 1  # of the whole graph, side by side

    def has(self, *traits):
        """In the app as a whole, or in any stage."""
        return any(each in self.traits for each in traits) or any(
            stage.has(*traits) for stage in self.stages
        )

    def senders_of(self, stage):
        return [each for name in stage.senders for each in self.stages if each.name == name]

    def receivers_of(self, stage):
        return [each for each in self.stages if stage.name in each.senders]

    def maker_of(self, stage):
        """The stage that made the frames that this one sends."""
        return self.maker_of(self.senders_of(stage)[0]) if stage.has("Forwards") else stage

    def with_stage(self, stage):
        stages = (stage if each.name == stage.name else each for each in self.stages)
        return replace(self, stages=tuple(stages))

    def without(self, *traits):
        def rest(owner):
            return tuple(each for each in owner.traits if each not in traits)

        stages = tuple(replace(each, traits=rest(each)) for each in self.stages)
        return replace(self, stages=stages, traits=rest(self))


def chain(*stages, traits=(), **options):
    """A plan in which each stage feeds the next. A stage is given as its traits, or with a size."""
    made = []
    for number, each in enumerate(stages):
        names, size = each if isinstance(each, tuple) else (each, Stage.size)
        senders = (made[-1].name,) if made else ()
        made.append(Stage(f"stage_{number}", senders, tuple(names.split()), size))
    return Plan(tuple(made), tuple(traits), **options)
