"""Imports point one way, and public things go by public names."""

import ast
import pickle
import traceback

import pytest

import holopool
from holopool import operators, resources
from holopool._config.schemas import SCHEMAS
from support.allocators import engine, pool
from support.processes import ROOT, TESTS

from holoscan import resources as stock

# Each may import only from itself and from those before it.
LAYERS = [
    {"_core", "_errors", "_cudart", "_holders", "_naming", "_outputs", "_stats"},
    *({name} for name in ("_config", "_memory", "_trace", "_report", "_app")),
    {"holopool", "prometheus"},
    *({name} for name in ("resources", "operators", "configs", "apps", "_cli", "__main__")),
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
SOURCES = [
    path
    for name in ("holopool", "resources", "operators", "apps")
    for path in sorted((ROOT / name).rglob("*.py"))
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def rank_of(module):
    return RANKS.get([*module.split("."), ""][1], RANKS["holopool"])


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "holopool" else ("holopool", *parts))


def test_imports_point_one_way():
    wrong = [
        (module_of(path), name)
        for path in SOURCES
        for name in imports(path)
        if (name.startswith("holopool") and rank_of(name) > rank_of(module_of(path)))
        or (name.startswith("holoscan") and rank_of(module_of(path)) < RANKS["resources"])
    ]
    assert wrong == []


def test_few_modules_lie_directly_in_the_package():
    names = {path.stem for path in ROOT.glob("holopool/*.py")}
    assert len(names) <= 12
    assert names - RANKS.keys() == {"__init__"}


def test_the_engine_knows_neither_python_nor_holoscan():
    for path in [*ROOT.glob("native/engine/**/*.*"), *ROOT.glob("native/cuda/*")]:
        included = " ".join(
            line for line in path.read_text().splitlines() if line.startswith("#include")
        )
        assert not any(word in included.lower() for word in ("python", "nanobind", "holoscan")), (
            path
        )


def test_benchmarks_and_devtools_do_not_import_the_tests():
    in_tests = {path.stem for path in TESTS.iterdir()} - {"__pycache__"} | {"tests"}
    for path in [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("devtools/**/*.py")]:
        assert not {name.split(".")[0] for name in imports(path)} & in_tests, path


@pytest.mark.parametrize("path", sorted(ROOT.glob("apps/*.py")), ids=lambda path: path.name)
def test_a_sample_uses_no_private_name(path):
    attributes = [
        node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)
    ]
    others = [node.attr for node in attributes if getattr(node.value, "id", "") != "self"]
    names = [part for name in imports(path) for part in name.split(".")] + others
    assert [name for name in names if name.startswith("_") and not name.endswith("__")] == []


@pytest.mark.parametrize("module", [holopool, resources, operators], ids=lambda each: each.__name__)
def test_public_names_go_by_their_public_module(module):
    for name in set(module.__all__) - (set(stock.__all__) - set(SCHEMAS)):
        assert f"{module.__name__}\n{name}\n".encode() in pickle.dumps(getattr(module, name), 0)


def test_a_constructors_error_is_plainly_a_config_error():
    with pytest.raises(holopool.ConfigError) as caught:
        engine(dev_id=-1)
    assert traceback.format_exception_only(caught.value)[0].startswith("holopool.ConfigError: ")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_what_the_first_release_pickled_still_loads():
    *errors, stats = pickle.loads((TESTS / "data/release1.pickle").read_bytes())
    assert [type(error).__name__ for error in errors] == [
        *("ConfigError", "InvalidBufferError", "ClosedError", "CudaError", "CaptureError"),
        *("ConfigError", "OutOfMemoryError"),
    ]
    assert "dev_id is -1" in str(errors[-2])
    assert (errors[-1].requested, errors[-1].cause) == (2**21, "cap")
    assert (type(stats), stats.holders["(unnamed)"].in_use) == (type(pool().stats()), 256)
