"""All that the generator varies. Each trait is a class of the same name in `parts`.

An app must be right on stock allocators, or a fault would be its own. So each trait has a rule for
where it fits, and `mixins_of` adds what a careful author would have added.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from twins.plan import KB, MB, Plan, Stage

CPP_OPERATORS = ("Converter", "Segmenter", "Replayer", "Ping")
STOCK_POOLS = ("OnBlocks", "OnRmm", "OnStreamOrdered")
HOLOSCANS_STREAMS = ("HoloscansStream", "NonBlockingHoloscansStream")
OWN_STREAMS = ("PrivateStream", "NonBlockingStream", "StreamPerFrame")
STREAMS = (*HOLOSCANS_STREAMS, *OWN_STREAMS)
CAPTURES = ("CapturesAtStart", "CapturesInCompose", "CapturesEachFrame")
LATE_READS = ("ReadsLateByHandle", "ReadsLateOnAWorker", "ReadsLateOnACppStream")
DIRECT_CALLS = ("CallsCudaMalloc", "CallsCudaInEachFrame", "LeaksCudaMemory")
WORKERS = ("WorksOnAThread", "TakesTurnsWithAThread")
HOARDS = ("KeepsEveryFrame", "KeepsSmallArrays", "KeepsPinnedArrays", "KeepsAGrowingArray")
HOARDS += ("LeaksCudaMemory",)
SIZE_PATTERNS = ("Bursts", "Phases", "Grows", "RandomSizes")
MESSAGES = ("SendsTensors", "SendsBareArrays", "SendsNestedValues", "SendsOddObjects")
MESSAGES += ("SendsADeadProxy", "SendsGuardedContainers")
STARTS = ("RunsAsync", "RunsInATracker", "ComposesFirst", "IsBuiltFromOutside", "RunsOnAThread")
STARTS += ("RunsAsAFragment", "RunsInAChild")
THREADED = ("MultiThread", "EventBased")


@dataclass(frozen=True)
class Place:
    """A stage in its plan, for rules to ask about."""

    stage: Stage
    plan: Plan

    def has(self, *traits):
        return self.stage.has(*traits)

    @property
    def senders(self):
        return [Place(each, self.plan) for each in self.plan.senders_of(self.stage)]

    @property
    def receivers(self):
        return [Place(each, self.plan) for each in self.plan.receivers_of(self.stage)]

    @property
    def maker(self):
        return Place(self.plan.maker_of(self.stage), self.plan)

    @property
    def is_plain(self):
        """It is a subclass of Operator, and so takes mixins."""
        return not self.has("Decorated", *CPP_OPERATORS)

    @property
    def computes(self):
        return self.is_plain and not self.has("Forwards")

    @property
    def sends_device_memory(self):
        return self.maker.has("OnDevice", "Converter", "Segmenter")

    @property
    def sends_plainly(self):
        """One RGB tensor in a dict, with nothing for a receiver to do about streams."""
        return not self.has("Forwards", "Converter", "Segmenter", *STREAMS, *MESSAGES)


def _on_device(place):
    return place.computes and place.has("OnDevice")


def _computes(place):
    return place.computes


def _makes_frames(place):
    return place.computes and bool(place.receivers)


def _reads(place):
    return place.computes and bool(place.senders)


def _is_a_cpp_source(place):
    return not place.senders and bool(place.receivers) and place.stage.size <= MB


def _can_convert(place):
    if len(place.senders) != 1 or not place.receivers:
        return False
    (sender,) = place.senders
    is_steady = not sender.has(*SIZE_PATTERNS) and sender.stage.size <= MB
    return sender.sends_plainly and is_steady and not sender.has("Ping")


def _can_segment(place):
    is_after_a_converter = [each.has("Converter") for each in place.senders] == [True]
    return is_after_a_converter and bool(place.receivers)


def _can_be_decorated(place):
    senders = place.senders
    return len(senders) < 2 and all(it.sends_plainly and not it.has("Ping") for it in senders)


def _can_forward(place):
    """It reads nothing, so it must not take a frame whose maker's stream comes with it."""
    if not place.is_plain or len(place.senders) != 1 or not place.receivers:
        return False
    return not place.senders[0].has("Ping", *HOLOSCANS_STREAMS) and not place.has("OnDevice")


def _can_draw_in_place(place):
    """Every other reader of its first input sends to it, and so has finished with that frame."""
    if not place.computes or len(place.senders) < 2 or place.has("OnDevice", "KeepsAHistory"):
        return False
    first, *others = place.senders
    readers = [each for each in first.receivers if each != place]
    have_finished = all(
        each in others and each.computes and not each.has("OnDevice", "KeepsAHistory", *HOARDS)
        for each in readers
    )
    return first.computes and not first.sends_device_memory and bool(readers) and have_finished


def _can_be_in_a_subgraph(place):
    return (
        place.is_plain
        and not place.has("InACycle", "TakesSettings")
        and bool(place.senders or place.receivers)
    )


def _is_a_sink_on_the_device(place):
    return _on_device(place) and bool(place.senders) and not place.receivers


def _is_a_sink_of_a_cpp_operator(place):
    if not _is_a_sink_on_the_device(place) or len(place.senders) != 1:
        return False
    return place.senders[0].has("Converter", "Segmenter") or _replays_on_the_device(
        place.senders[0]
    )


def _has_a_device_allocator(place):
    """The replayer stages device frames through pinned memory, which these pools lack."""
    return place.has("Converter", "Segmenter") or (place.has("Ping") and place.has("OnDevice"))


def _replays_on_the_device(place):
    return place.has("Replayer") and place.has("OnDevice")


@dataclass(frozen=True)
class Group:
    """A stage or an app has one of a group's traits at most, by this chance."""

    chance: float
    rules: dict[str, Callable]  # by trait: whether it fits a Place, or for an app's trait a Plan


def _all(traits, rule):
    return dict.fromkeys(traits, rule)


# Traits are drawn in this order, so a rule may count on those above it. Mixins wrap in reverse.
STAGE_GROUPS = [
    Group(0.6, {"OnDevice": lambda place: not place.has("Converter", "Segmenter", "Forwards")}),
    Group(
        0.5,
        {
            "Converter": _can_convert,
            "Segmenter": _can_segment,
            "Replayer": _is_a_cpp_source,
            "Ping": lambda it: _is_a_cpp_source(it) and all(r.computes for r in it.receivers),
            "Decorated": _can_be_decorated,
        },
    ),
    Group(0.2, {"Forwards": _can_forward}),
    Group(
        0.8,
        {
            "OnBlocks": _has_a_device_allocator,
            "OnStreamOrdered": _has_a_device_allocator,
            "OnRmm": lambda it: _has_a_device_allocator(it) or _replays_on_the_device(it),
            "OnItsOwnAllocator": lambda place: place.has("Replayer", "Ping"),
        },
    ),
    Group(0.4, {"DeepQueue": lambda place: place.is_plain and bool(place.senders)}),
    Group(0.2, {"Slow": _reads}),
    Group(0.25, _all(("OptionalPort", "TakesSettings", "InACycle"), lambda it: it.is_plain)),
    Group(0.2, {"InASubgraph": _can_be_in_a_subgraph}),
    Group(0.1, {"AsksForMoreThanThePoolHas": lambda it: _on_device(it) and not it.senders}),
    Group(0.6, _all(STREAMS, _on_device)),
    Group(0.8, _all(LATE_READS, _is_a_sink_of_a_cpp_operator)),
    Group(
        0.5,
        {
            "Synchronises": lambda place: place.has(*STREAMS),
            "ReadsLate": lambda it: _is_a_sink_on_the_device(it) and not it.has(*LATE_READS),
        },
    ),
    Group(0.25, {"ReadsByArrayInterface": lambda it: _on_device(it) and bool(it.senders)}),
    Group(0.3, _all(CAPTURES, _on_device)),
    Group(0.25, _all(WORKERS, lambda place: place.computes and not place.has(*CAPTURES))),
    Group(0.4, _all(SIZE_PATTERNS, _makes_frames)),
    Group(
        0.4,
        {
            "KeepsAHistory": _reads,
            "KeepsEveryFrame": lambda it: _reads(it) and it.senders[0].maker.stage.size <= MB,
            "KeepsSmallArrays": lambda place: place.computes and place.plan.copies == 1,
            "KeepsAGrowingArray": _computes,
            "KeepsPinnedArrays": _on_device,
            "LeaksCudaMemory": _on_device,
        },
    ),
    Group(
        0.3,
        {
            "ScratchInTwoSizes": lambda place: place.computes and place.plan.copies == 1,
            "ScratchOfAnySize": lambda place: place.computes and place.plan.copies == 1,
            "ScratchOnManyStreams": lambda place: _on_device(place) and place.plan.copies == 1,
            "ShrinksArrays": lambda it: it.computes and it.plan.copies == 1,
            "CallsCudaMalloc": _on_device,
            "CallsCudaInEachFrame": _on_device,
            "AsksCupysPool": _on_device,
            "Overruns": _on_device,
        },
    ),
    Group(0.9, {"DrawsInPlace": _can_draw_in_place}),
    Group(0.5, _all(MESSAGES, _makes_frames)),
]


def _computes_in_ticks(place):
    """The sanitizer lays a worker thread's writes at any tick, and checks none in a capture."""
    return place.computes and not place.has(*WORKERS, *CAPTURES)


def _sends_visibly(place):
    """Its frames are large enough to be counted, and not inside an object of its own class."""
    is_steady = place.stage.size > KB and not place.has(*SIZE_PATTERNS, "SendsOddObjects")
    return _computes_in_ticks(place) and bool(place.receivers) and is_steady


def _has_a_receiver_that_keeps(place):
    """One on the other side of the bus keeps a copy, and not the frame."""
    return _sends_visibly(place) and any(
        it.has("KeepsAHistory")
        and it.stage.senders[0] == place.stage.name
        and it.has("OnDevice") == place.has("OnDevice")
        for it in place.receivers
    )


def _leads_to(place, other):
    return any(it == other or _leads_to(it, other) for it in place.receivers)


def _shares_its_only_input(place):
    if not _computes_in_ticks(place) or len(place.senders) != 1:
        return False
    (sender,) = place.senders
    others = [it for it in sender.receivers if it != place and not _leads_to(place, it)]
    is_on_its_side = sender.has("OnDevice") == place.has("OnDevice")
    return _sends_visibly(sender) and is_on_its_side and bool(others)


def _can_refill(place, *unfit_receivers):
    """On the host, where a receiver has finished with a frame when its tick is over."""
    unfit = ("DeepQueue", "DrawsInPlace", "OnDevice", *HOARDS, *WORKERS, *unfit_receivers)
    are_prompt = all(it.computes and not it.has(*unfit) for it in place.receivers)
    return _sends_visibly(place) and not place.has("OnDevice") and are_prompt


def _can_refill_one_frame(place):
    has_one_reader = [len(it.senders) for it in place.receivers] == [1]
    is_in_step = has_one_reader and not place.plan.has(*THREADED)
    return is_in_step and _can_refill(place, "KeepsAHistory")


def _has_little_else(place):
    """Beside large scratch arrays, a regression would be within `compare`'s tolerance."""
    scratch = ("ScratchInTwoSizes", "ScratchOfAnySize", "ShrinksArrays", "CallsCudaInEachFrame")
    return _computes_in_ticks(place) and not place.has(*scratch, "AsksCupysPool")


def _can_keep_a_longer_history(place):
    """Where a deep queue may fill by chance, a few more frames are within the noise."""
    if not _reads(place) or not _has_little_else(place) or place.has("KeepsAHistory"):
        return False
    sender = place.senders[0]
    has_short_queues = not any(it.has("DeepQueue") for it in (*sender.receivers, *place.receivers))
    is_on_its_side = sender.has("OnDevice") == place.has("OnDevice")
    is_large = all(sender.stage.size >= it.stage.size for it in (place, *place.senders))
    # A bare array counts under all its receivers, so nothing tells which of them keeps it.
    is_its_own = (
        sender.has("SendsTensors") or not sender.has(*MESSAGES) or sender.receivers == [place]
    )
    fits = is_on_its_side and has_short_queues and is_large and is_its_own
    return _sends_visibly(sender) and fits


# No seed draws these. gates.py adds them to a drawn app.
PLANTED_RULES = {
    **_all(("WritesPastAnArray", "WritesAfterARelease"), _computes_in_ticks),
    "SendsAnUnwrittenFrame": _sends_visibly,
    "DrawsOnASharedFrame": _shares_its_only_input,
    **_all(("RefillsAFrameFromATick", "RefillsAFrameFromStart"), _has_a_receiver_that_keeps),
    "RefillsAShortRing": _can_refill,
    "RefillsAFinishedFrame": _can_refill_one_frame,
    **_all(("KeepsAnArrayEachFrame", "AsksForTooMuch", "AllocatesLate"), _computes_in_ticks),
    **_all(("WaitsForAnotherThread", "AllocatesMoreOften"), _computes_in_ticks),
    **_all(("HasATable", "HasALargerTable"), _has_little_else),
    "MakesLargerFrames": lambda place: (
        _sends_visibly(place)
        and place.stage.size <= MB
        and not any(it.has("Converter") for it in place.receivers)
    ),  # whose pool would be too small
    "KeepsALongerHistory": _can_keep_a_longer_history,
}


def uses_cuda(plan):
    return plan.has("OnDevice", "Converter", "Segmenter")


def _can_have_a_busy_stream(plan):
    """UnboundedAllocator waits for the device with the GIL, which that stream's work needs."""
    places = [Place(stage, plan) for stage in plan.stages]
    return (
        uses_cuda(plan)
        and not plan.has("CallsCudaInEachFrame")
        and all(
            place.has(*STOCK_POOLS)
            for place in places
            if _has_a_device_allocator(place) or _replays_on_the_device(place)
        )
    )


def _can_have_its_own_cupy_pool(plan):
    return plan.has("OnDevice") and not plan.has("AsksCupysPool")


def _can_fork(plan):
    """A forked child cannot use its parent's CUDA context, and its figures are not the parent's."""
    return not uses_cuda(plan) and not plan.has("Replayer")


def _has_pools_for_a_run(plan):
    return plan.has(*STOCK_POOLS, "AsksForMoreThanThePoolHas") and not plan.has("HasAnUnusedPool")


APP_GROUPS = [
    Group(0.6, _all(THREADED, lambda plan: True)),
    Group(0.7, _all((*STARTS, "RunsTwice"), lambda plan: True) | {"RunsInAChild": _can_fork}),
    Group(0.25, {"HasABusyStream": _can_have_a_busy_stream}),
    Group(0.25, {"WorksAfterTheRun": lambda plan: plan.has("OnDevice")}),
    Group(0.15, {"HasAnUnusedPool": lambda plan: True}),
    Group(0.1, {"TakesArguments": lambda plan: True}),
    Group(0.1, {"EmptiesItsTemporaryFolder": lambda plan: True}),
    Group(
        0.15,
        {
            "LimitsCupysPool": lambda plan: plan.has("OnDevice"),
            "HasItsOwnCupyPool": _can_have_its_own_cupy_pool,
        },
    ),
    Group(0.4, {"HasPoolsAsInCpp": _has_pools_for_a_run}),
]
STAGE_RULES = {name: rule for group in STAGE_GROUPS for name, rule in group.rules.items()}
_EVERY_RULE = STAGE_RULES | PLANTED_RULES
APP_RULES = {name: rule for group in APP_GROUPS for name, rule in group.rules.items()}
SIZES = (48, KB + 32, 4 * KB, 60 * KB, 300 * KB, MB, 3 * MB, 8 * MB)


def is_valid(plan):
    places = [Place(stage, plan) for stage in plan.stages]
    return (
        bool(places)
        and all(APP_RULES[name](plan) for name in plan.traits)
        and all(_EVERY_RULE[name](place) for place in places for name in place.stage.traits)
    )


def without(plan, traits):
    """Also without each trait that needed one of those."""
    plan = plan.without(*traits)
    while not is_valid(plan):
        plan = replace(plan, traits=tuple(it for it in plan.traits if APP_RULES[it](plan)))
        for stage in plan.stages:
            fitting = (it for it in stage.traits if _EVERY_RULE[it](Place(stage, plan)))
            plan = plan.with_stage(replace(stage, traits=tuple(fitting)))
    return plan


def mixins_of(place):
    """For a plain stage, outermost first."""
    added = []
    makers = [each.maker for each in place.senders]
    if place.has("OnDevice") and not place.has("Synchronises"):
        # CuPy reuses a dropped array at once on its maker's stream, whoever else still reads it.
        # With a C++ operator's frame, that is for its allocator to get right.
        from_cupy = [
            each for each in makers if each.has("OnDevice") and not each.has(*CPP_OPERATORS)
        ]
        if from_cupy and any(each.has(*STREAMS) for each in (place, *from_cupy)):
            added.append("HoldsInputsUntilRead")
    if any(each.has("Ping") for each in makers):
        added.append("IgnoresBlankFrames")
    own = [name for name in reversed(_EVERY_RULE) if place.has(name) and name != "OnDevice"]
    if place.has("OnDevice"):
        added.append("OnDevice")
    elif any(each.sends_device_memory for each in place.senders):
        added.append("UsesCuda")
    return [*own, *added]
