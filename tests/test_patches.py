"""Every change to another library is in one list, and the watch's switch turns off the optional."""

import ast
import json
import re
from fnmatch import fnmatchcase

import pytest

from holopool._supervisor import patches
from support.processes import ROOT, SCRIPTS, holopool, python

# These change every class of a family, whatever its name, so their patterns would excuse too much.
BY_FAMILY = (patches.POOL_USERS, patches.HOLOSCAN_5_OPERATORS)
SOURCES = [
    path for name in ("holopool", "resources", "operators") for path in (ROOT / name).rglob("*.py")
]


def declaring(target):
    found = [
        patch
        for patch in patches.ALL
        if patch not in BY_FAMILY
        if any(fnmatchcase(target, pattern) for pattern in patch.targets.split())
    ]
    is_a_constructor = re.fullmatch(r"\w*(Op|Operator|Condition)(Base)?\.__init__", target)
    return found or [patches.POOL_USERS] * bool(is_a_constructor)


def audit(**variables):
    run = python(SCRIPTS / "runs/patches.py", runtime="simulated", **variables)
    return json.loads(run.stdout)


@pytest.mark.simulated
def test_every_change_that_a_run_makes_is_declared():
    found = audit()
    assert [target for target in found["changed"] if not declaring(target)] == []
    seen = {patch for target in found["changed"] for patch in declaring(target)}
    assert seen >= {
        *(patches.GXF_RUNS, patches.RECEIVED_TENSORS, patches.SENT_TENSORS, patches.EXITS),
        *(
            patches.TENSOR_RELEASES,
            patches.CUPY_STREAMS,
            patches.TORCH_STREAMS,
            patches.WORKER_THREADS,
        ),
        *(patches.HOLOSCAN_STREAMS, patches.OPERATORS_OWN_ALLOCATORS, patches.POOL_USERS),
    }
    assert found["on the app"] == ["_holopool_pools"]


@pytest.mark.simulated
def test_with_the_watch_off_no_optional_patch_is_made():
    changed = audit(HOLOPOOL_WATCH="0")["changed"]
    assert "GxfGraphActivate" in changed
    optional = [it for it in changed if all(patch.is_optional for patch in declaring(it))]
    assert optional == []


def test_no_module_assigns_to_an_attribute_of_something_that_it_imported():
    """That is how a patch would get round the list, on a path that no test runs."""
    wrong = []
    for path in SOURCES:
        tree = ast.parse(path.read_text())
        imports = [it for it in ast.walk(tree) if isinstance(it, ast.Import | ast.ImportFrom)]
        foreign = {"cupy", "torch", "holoscan"} | {
            alias.asname or alias.name.partition(".")[0]
            for each in imports
            if not (getattr(each, "module", "") or "").startswith("holopool")
            for alias in each.names
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                target = ast.unparse(node)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr":
                target = ast.unparse(node.args[0])
            else:
                continue
            if target.partition(".")[0] in foreign and target != "sys.stderr":
                wrong.append((path.name, target))
    assert wrong == []


def test_the_doctor_prints_the_list():
    listed = json.loads(holopool("doctor", "--json").stdout)["patches"]
    assert [each["reason"] for each in listed] == [patch.reason for patch in patches.ALL]
    printed = holopool("doctor", HOLOPOOL_WATCH="0").stdout
    assert "GxfGraphActivate" in printed
    assert "never, since" in printed
