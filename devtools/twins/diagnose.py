"""Finds the symptoms that an app really has, and shrinks it for one of them."""

from twins import runs
from twins.shrink import shrink
from twins.symptoms import MEASURED, InvalidTwinError, examine


def diagnose(plan, ignored=(), **options):
    """Its symptoms. One that depends on how threads took turns counts only if it comes twice."""
    symptoms = [each for each in examine(plan, **options) if each.kind not in ignored]
    modes = [m for m in runs.MODES if any(it.mode == m and it.kind in MEASURED for it in symptoms)]
    again = set(map(_signature, examine(plan, modes, **options))) if modes else set()
    return [each for each in symptoms if each.kind not in MEASURED or _signature(each) in again]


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
