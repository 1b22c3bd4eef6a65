"""Writes a plan as one Python file, with just the parts that it uses."""

import ast
import functools
from pathlib import Path

from twins.plan import ROW_SIZE
from twins.traits import APP_RULES, CPP_OPERATORS, Place, mixins_of

_PARTS = Path(__file__).with_name("parts")


@functools.cache
def _library():
    """By name: the line that imports it, and the text that defines it. Nothing is imported here."""
    imports, definitions = {}, {}
    for path in sorted(_PARTS.glob("*.py")):
        text = path.read_text()
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import):
                imports |= {it.asname or it.name: f"import {ast.unparse(it)}" for it in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.module.startswith("twins"):
                imports |= {it.name: f"from {node.module} import {it.name}" for it in node.names}
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Assign):
                name = node.targets[0].id if isinstance(node, ast.Assign) else node.name
                assert name not in definitions, f"two parts are named {name}"
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
                definitions[name] = "\n".join(text.splitlines()[first - 1 : node.end_lineno])
    return imports, definitions


def _needs_of(code, imported, defined):
    """Adds the imports and the parts that the code uses, each after those that it uses itself."""
    imports, definitions = _library()
    for node in ast.walk(ast.parse(code)):
        name = getattr(node, "id", None)
        if name in imports:
            imported.add(imports[name])
        elif name in definitions and name not in defined and definitions[name] is not code:
            _needs_of(definitions[name], imported, defined)
            defined[name] = definitions[name]


def _class_of(place):
    stage = place.stage
    if place.is_plain:
        bases = [*mixins_of(place), "PlainOperator"]
    else:
        kinds = [each for each in ("Decorated", *CPP_OPERATORS) if place.has(each)]
        bases = [each for each in stage.traits if each not in (*kinds, "OnDevice")] + kinds
    # A C++ stage's frames have as many rows as its input.
    sized = place
    while sized.has("Converter", "Segmenter"):
        sized = sized.senders[0]
    settings = {
        "rows": sized.stage.size // ROW_SIZE,
        "senders": stage.senders,
        "sends": bool(place.receivers),
    }
    if not place.is_plain and place.has("OnDevice"):
        settings["on_device"] = True
    if blank := tuple(each.stage.name for each in place.senders if each.has("Ping")):
        settings["blank_senders"] = blank
    lines = [f"    {name} = {value!r}" for name, value in settings.items()]
    if place.has("Decorated"):
        lines.append(f"    xp = {'cupy' if place.has('OnDevice') else 'np'}")
        if place.has("OnDevice") or any(each.sends_device_memory for each in place.senders):
            lines.append("    to_host = staticmethod(cupy.asnumpy)")
    return "\n".join([f"class {_class_name(stage)}({', '.join(bases)}):", *lines])


def _class_name(stage):
    return stage.name.title().replace("_", "")


def source_of(plan):
    stages = ", ".join(f"{each.name!r}: {_class_name(each)}" for each in plan.stages)
    bases = [name for name in reversed(APP_RULES) if name in plan.traits]
    own = [
        *(_class_of(Place(stage, plan)) for stage in plan.stages),
        f"class App({', '.join([*bases, 'Pipeline'])}):\n"
        f"    frames = {plan.frames}\n    copies = {plan.copies}\n    stages = {{{stages}}}",
        'if __name__ == "__main__":\n    App.main()',
    ]
    imported, defined = set(), {}
    _needs_of("\n".join(own), imported, defined)
    heading = f'"""A generated Holoscan app. Its plan:\n\n{plan!r}\n"""\n\n'
    imports = sorted(imported, key=lambda line: ("holoscan" in line, line.split()[1], line))
    return heading + "\n\n\n".join(["\n".join(imports), *defined.values(), *own]) + "\n"
