"""Puts an app's symptoms down to known causes by experiment, and shrinks the app for any other."""

from dataclasses import dataclass, field

from twins import known, runs
from twins.plan import Plan
from twins.shrink import shrink
from twins.symptoms import MEASURED, InvalidTwinError, Symptom, examine


@dataclass
class Diagnosis:
    plan: Plan  # without the traits of the known causes that were suspected
    causes: list[str] = field(default_factory=list)
    unexplained: list[Symptom] = field(default_factory=list)


def diagnose(plan, causes=known.CAUSES, ignored=(), **options):
    """A suspect is taken out of the app, which is run again. So it cannot hide another fault."""

    on_stock = {}

    def symptoms_of(plan, modes):
        found = examine(plan, modes, on_stock=on_stock, **options)
        return [each for each in found if each.kind not in ignored]

    def modes_of(symptoms):
        return [mode for mode in runs.MODES if any(each.mode == mode for each in symptoms)]

    symptoms, confirmed, untried = [], [], runs.MODES
    while True:
        pairs = ((c, it) for c in causes for it in symptoms if c.may_explain(plan, it))
        suspect, symptom = next(pairs, (None, None))
        if suspect:
            plan = suspect.removed_from(plan)
            symptoms = symptoms_of(plan, [symptom.mode])
            if _signature(symptom) not in map(_signature, symptoms):
                confirmed.append(suspect.name)
            # The other modes are tried again in the end. One may have passed only by that fault.
            untried = [mode for mode in runs.MODES if mode != symptom.mode]
        elif untried:
            symptoms += symptoms_of(plan, untried[:1])
            untried = untried[1:]
        else:
            break

    if measured := [each for each in symptoms if each.kind in MEASURED]:
        on_stock.clear()
        again = set(map(_signature, symptoms_of(plan, modes_of(measured))))
        symptoms = [it for it in symptoms if it.kind not in MEASURED or _signature(it) in again]
    return Diagnosis(plan, confirmed, symptoms)


def _signature(symptom):
    """An exit code may have one cause after another."""
    words = symptom.detail.split()[:3] if symptom.kind == "exit code" else ()
    return symptom.mode, symptom.kind, *words


def smallest_with(symptom, plan, **options):
    def still_fails(candidate):
        try:
            return all(
                _signature(symptom)
                in map(_signature, examine(candidate, [symptom.mode], **options))
                for _ in range(2 if symptom.kind in MEASURED else 1)
            )
        except InvalidTwinError:
            return False

    return shrink(plan, still_fails)
