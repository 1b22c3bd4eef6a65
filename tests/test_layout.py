"""Imports point one way, and public things go by public names."""

import ast
import importlib
import pickle
import traceback

import msgspec
import pytest

import holopool
from holopool import operators, resources
from holopool._config.schemas import SCHEMAS
from holopool._memory.allocator import Allocator
from holopool._snapshot import Snapshot
from support.allocators import engine, pool
from support.processes import ROOT, TESTS

from holoscan import resources as stock
from holoscan.core import Condition

# Each may import only from itself and from those before it.
LAYERS = [
    {"_core", "_errors", "_cudart", "_holders", "_naming", "_outputs", "_snapshot", "_stats"},
    *({name} for name in ("_config", "_supervisor", "_libraries", "_memory")),
    *({name} for name in ("_backpressure", "_sanitizer", "_trace", "_report", "_compare")),
    {"_holoscan"},
    *({name} for name in ("resources", "operators", "_startup")),
    {"holopool", "prometheus"},
    *({name} for name in ("configs", "apps", "_cli", "__main__")),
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
        or (name.startswith("holoscan") and rank_of(module_of(path)) < RANKS["_holoscan"])
    ]
    assert wrong == []


def test_no_import_by_string_gets_round_the_layers():
    """The startup hook runs before holopool is known to exist, and `demo` loads a sample."""
    by_string = {
        module_of(path)
        for path in SOURCES
        if any(word in path.read_text() for word in ("import_module", "__import__"))
    }
    assert by_string == {"holopool._startup.site.sitecustomize", "holopool._cli.samples"}


def test_only_the_adapters_and_the_public_classes_import_holoscan():
    importers = {
        module_of(path).split(".")[1]
        for path in SOURCES
        if any(name.startswith("holoscan") for name in imports(path))
    }
    assert importers == {"_holoscan", "resources", "operators", "apps", "_cli"}


def test_resources_holds_only_resources():
    for path in ROOT.glob("resources/_[a-z]*.py"):
        module = importlib.import_module(module_of(path))
        defined = [node.name for node in ast.parse(path.read_text()).body if hasattr(node, "bases")]
        classes = [getattr(module, name) for name in defined]
        assert any(issubclass(each, (Allocator, Condition)) for each in classes), path


def test_the_engines_snapshot_has_the_type_that_mypy_checks():
    allocator = pool(backend="host")
    with allocator.empty(1):
        snapshot = allocator._heap.snapshot()
    assert snapshot["subheaps"][0]["holders"]
    # A conversion drops a key that the type lacks, and fails on one that is missing or mistyped.
    assert msgspec.convert(snapshot, Snapshot) == snapshot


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
