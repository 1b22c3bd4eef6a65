"""Decides what a finished app's results amount to: an exit code, and what must be said.

A clean verdict always means that we looked. If the user asked for a check, a limit or sizes, and
any part of the app went unseen, the command fails. What the user turned off is said, and is no
failure.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from holopool._errors import ConfigError
from holopool._holders import holder_name
from holopool._report.checks import faults_by_check, why_checks_cannot_tell
from holopool._report.tables import plain
from holopool._supervisor import patches
from holopool._supervisor.options import Options
from holopool._supervisor.results import ProcessResult, Results
from holopool._supervisor.silence import KINDS, operator_and_kind
from holopool._supervisor.tuned_sizes import check_that_all_matched

FAULT_FOUND, BAD_INPUT = 1, 2


@dataclass(frozen=True)
class Verdict:
    code: int  # 0 if holopool has nothing against the app's own exit code
    messages: list[str]
    is_complete: bool  # whether all of the app was seen

    def print(self) -> None:
        for message in self.messages:
            lines = (str(plain(line)) for line in message.splitlines())
            print("holopool:", "\n".join(lines), file=sys.stderr)


@dataclass(frozen=True)
class Ending:
    """What the launcher saw of the app's own process."""

    succeeded: bool
    started_children: bool
    survivors: Sequence[int]  # its processes that were still alive afterwards


def judge(results: Results, options: Options, ending: Ending | None) -> Verdict:
    """With no `ending`, as under `install`, the app's processes may yet go on."""
    has_succeeded = ending is None or ending.succeeded
    messages = list(_notes(results, options))
    gaps = list(dict.fromkeys(_coverage_gaps(results, options, ending)))
    messages += gaps
    if errors := [each.config_error for each in results.processes if each.config_error]:
        return Verdict(BAD_INPUT, [*messages, errors[0]], not gaps)
    if has_succeeded:
        try:
            check_that_all_matched(options.config, results)
        except ConfigError as error:
            return Verdict(BAD_INPUT, [*messages, str(error)], not gaps)

    faults, found = list(_lost_frames(results, has_succeeded)), faults_by_check(results, options)
    faults += [
        f"{check} check failed: {it.message}" for check in options.fail_on for it in found[check]
    ]
    if not gaps and _is_watch_on(results):
        faults += why_checks_cannot_tell(results, options)
    if gaps and options.guarantees:
        faults.append(f"the results are incomplete, so {' and '.join(options.guarantees)} failed")
    if options.fail_on and not faults and has_succeeded and _is_watch_on(results):
        messages.append(f"the checks passed: {', '.join(options.fail_on)}")
    has_errors = any(found.severity == "error" for found in results.findings or ())
    return Verdict(FAULT_FOUND if faults or has_errors else 0, messages + faults, not gaps)


def _is_watch_on(results: Results) -> bool:
    return patches.is_watch_on() and all(each.is_watch_on for each in results.processes)


def _notes(results: Results, options: Options) -> Iterator[str]:
    for process in results.processes:
        yield from process.notes
    if not _is_watch_on(results):
        unchecked = ""
        if options.sanitize:
            unchecked += ", and the sanitizer looked only for overruns and writes after a release"
        if needing_ticks := [it for it in options.fail_on if it in ("leak", "late-allocation")]:
            unchecked += f", and --fail-on could not check for {' or '.join(needing_ticks)}"
        yield (
            "HOLOPOOL_WATCH is off, so operators were not watched: CuPy's and NumPy's arrays were "
            f"not served or counted{unchecked}"
        )
    misplaced = re.search(r"(?<!\S)--(fail-on|sanitize)(?![^\s=])", options.arguments)
    if misplaced and options.launcher:
        yield f"{misplaced[0]} came after the app's name, so it went to the app. Ours go before it"
    if options.fail_on and not options.libraries:
        yield "with --no-libraries, --fail-on did not check CuPy's and NumPy's arrays"
    operators = sorted({name for process in results.processes for name in process.ticks})
    known = {*operators, holder_name(0)}
    unknown = sorted(
        {it for it in options.sanitize_silence if operator_and_kind(it)[0] not in known}
    )
    is_checked = options.sanitize or options.fail_on or results.findings is not None
    if options.sanitize_silence and not is_checked:
        yield "--silence does nothing without --sanitize or --fail-on"
    elif operators and unknown:
        kinds = f", and the kinds are {', '.join(KINDS)}" * any(":" in it for it in unknown)
        yield f"nothing matched: --silence names {unknown}; the operators are {operators}{kinds}"


def _coverage_gaps(results: Results, options: Options, ending: Ending | None) -> Iterator[str]:
    for process in results.processes:
        yield from process.coverage_gaps
        if _is_cut_short(process, options, ending):
            yield _describe_cut_short(process)
    described = {it.pid for it in results.processes if _is_cut_short(it, options, ending)}
    for pid in sorted(set(ending.survivors if ending else ()) - described):
        yield (
            f"process {pid} outlived the app, so a pipeline that it goes on to run is not seen. "
            "Let the app wait for it"
        )
    saw_nothing = not any(it.runs or it.pools or it.coverage_gaps for it in results.processes)
    saw_nothing &= results.findings is None
    # That a program has no pool is a true answer from `tune`, unless we may have missed one.
    may_hide_one = options.starts_a_program or (ending and ending.started_children)
    has_its_answer = options.is_tuning and not may_hide_one
    if saw_nothing and options.guarantees and not has_its_answer and _is_watch_on(results):
        if ending and not ending.succeeded:
            yield "the app failed, and no Holoscan run and no pool was seen"
            return
        yield (
            "no Holoscan run and no pool was seen. If the app runs its pipeline in another "
            "process, let that inherit the environment, LD_PRELOAD included, or start it with "
            "`holopool run`"
        )


def _is_cut_short(process: ProcessResult, options: Options, ending: Ending | None) -> bool:
    if process.is_final:
        return False
    if process.is_the_app:
        return ending is not None
    # multiprocessing kills its idle workers as a matter of course. Such a child has sent all that
    # it did, unless it used a pool outside any run, whose last buffers are checked only at exit.
    return process.is_running or (options.sanitize and not process.runs)


def _describe_cut_short(process: ProcessResult) -> str:
    if process.is_the_app:
        return f"process {process.pid} died; its figures may be a second old"
    state = "has not finished" if os.path.exists(f"/proc/{process.pid}") else "died"
    return (
        f"process {process.pid} {state}; its figures may be a second old. Let it end by itself, as "
        "with multiprocessing's close() and join()"
    )


def _lost_frames(results: Results, has_succeeded: bool) -> Iterator[str]:
    """Where our sizes cost the app frames, and its exit code does not show that."""
    failed_runs = {each.pid for each in results.processes if each.has_a_failed_run}
    for pool in results.pools if has_succeeded else ():
        if pool.refused_by and pool.lost_frames:
            yield f"frames were lost because {pool.refused_by} is too small. {pool.lost_frames}"
        elif pool.refused_by and pool.stats.failures and pool.process in failed_runs:
            yield (
                f"a run failed after a request did not fit in {pool.refused_by}. Raise the size, "
                "or see what the app needs with `holopool tune`"
            )
