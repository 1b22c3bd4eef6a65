"""The four checks of `run --fail-on`: what each found, and when a run was too short to tell."""

from collections.abc import Iterator
from dataclasses import dataclass

from holopool._config.sizes import format_size, shown
from holopool._errors import ConfigError
from holopool._holders import holder_name
from holopool._supervisor.merging import merged_by_key
from holopool._supervisor.options import Options
from holopool._supervisor.results import Incident, Results
from holopool._supervisor.silence import CHECKS, is_silenced, kind_named

_TO_MAKE_ROOM = "Raise the pool's size or the budget: `holopool tune` says what the app needs."
_TO_BE_IN_TIME = (
    "Make the buffer in `start` and reuse it, or take it from a pool with an initial size, as "
    "`holopool tune` advises. If the app needs longer to settle, as when its queues fill slowly, "
    "raise --warm-up."
)


@dataclass(frozen=True)
class Fault:
    """What one check has against one operator. docs/run.md lists the fields."""

    operator: str
    frame: int | None
    line: str | None
    count: int
    message: str


def read_checks(values: list[str]) -> list[str]:
    words = [word for value in values for word in value.replace(",", " ").split()]
    choices = f"choose from {', '.join(CHECKS)}, with commas between them"
    if values and not words:
        raise ConfigError(f"--fail-on names no check; {choices}")
    for word in words:
        if kind_named(word) not in CHECKS:
            raise ConfigError(f"--fail-on has no check {shown(word)}; {choices}")
    return [check for check in CHECKS if check in map(kind_named, words)]


def faults_by_check(results: Results, options: Options) -> dict[str, list[Fault]]:
    """For every check, whether or not it was asked for. Each has at most one for an operator."""
    found = [
        (("leak", it.operator), Fault(it.operator, it.frame, it.line, it.count, it.message))
        for process in results.processes
        for it in process.leaks
    ]
    incidents = merged_by_key(
        (((it.check, it.operator), it) for each in results.processes for it in each.incidents),
        Incident.plus,
    )
    for key, it in sorted(incidents.items(), key=lambda pair: pair[1].frame):
        frame = it.frame if it.frame > 0 else None
        found.append((key, Fault(it.operator, frame, it.line, it.count, _describe(it, options))))
    faults: dict[str, list[Fault]] = {check: [] for check in CHECKS}
    for (check, operator), fault in merged_by_key(found, lambda first, _: first).items():
        if not is_silenced(options.sanitize_silence, operator, check, is_a_warning=False):
            faults[check].append(fault)
    return faults


def why_checks_cannot_tell(results: Results, options: Options) -> Iterator[str]:
    frames = max((n for each in results.processes for n in each.most_ticks.values()), default=0)
    if options.fail_on and any(each.has_a_failed_run for each in results.processes):
        yield "a run ended in an error, so --fail-on checked only a part of it"
        return
    if "late-allocation" in options.fail_on and frames <= options.warm_up:
        yield (
            f"--fail-on late-allocation checked nothing: no operator went past the warm-up of "
            f"{options.warm_up:,} frames. Run the app for longer, or lower --warm-up"
        )
    if "leak" not in options.fail_on:
        return
    if not frames:
        yield "--fail-on leak checked nothing: it follows operators, and none had a frame"
    for operator in sorted({name for each in results.processes for name in each.may_leak}):
        if not is_silenced(options.sanitize_silence, operator, "leak", is_a_warning=False):
            yield (
                f"--fail-on leak cannot tell whether {operator!r} leaks: what it held only ever "
                "rose, but too few times to be sure. Run the app for longer"
            )


def _describe(incident: Incident, options: Options) -> str:
    memory = f"{incident.memory} memory"
    amount = f"{format_size(incident.size)} of {memory}" if incident.size else memory
    source = "the OS" if incident.memory == "system" else "CUDA"
    deed = {
        "failure": f"asked in vain for {amount}",
        "wait": f"had to wait for {amount}",
        "late-allocation": f"took {amount} from {source}",
    }[incident.check]
    is_unnamed = incident.operator == holder_name(0)
    who = "Code outside any operator" if is_unnamed else repr(incident.operator)
    special = {0: "" if is_unnamed else " as it started", -1: " as it stopped"}
    when = special.get(incident.frame, f" in frame {incident.frame:,}")
    line = f", at {incident.line}" if incident.line else ""
    is_late = incident.check == "late-allocation"
    warm_up = f", after a warm-up of {options.warm_up:,} frames" if is_late else ""
    repeats = f" That happened {incident.count:,} times." if incident.count > 1 else ""
    advice = _TO_BE_IN_TIME if is_late else _TO_MAKE_ROOM
    return f"{who} {deed}{when}{line}{warm_up}.{repeats} {advice}"
