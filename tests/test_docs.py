"""Runs the examples in the README and the docs, and checks that they cover the public names."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import holopool
from holopool import operators, prometheus, resources
from holopool._config import schemas
from holopool._memory import allocator
from holopool.resources._resource import PooledResource
from support import bare_app, processes
from support.processes import ROOT, RUNTIMES

from holoscan import resources as stock

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = {
    holopool: "Buffer CaptureError ClosedError Compaction ConfigError CudaError HolderStats "
    "InvalidBufferError MemoryInfo OutOfMemoryError Pool Stats install parse_size record_stream "
    "results",
    resources: "BlockMemoryPool BufferAvailableCondition MemoryManager RMMAllocator "
    "StreamOrderedAllocator UnboundedAllocator",
    operators: "PooledOperator Tick",
}


def examples(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, runtime, tmp_path):
    """A block that begins with `# name.ext` is also saved under that name, for those after it."""
    options, said = {"runtime": runtime, "cwd": tmp_path}, ""
    if page.name == "start.md" and runtime != "host":
        pytest.skip("its output is that of a machine with no GPU")
    if page.name == "executables.md":
        shutil.copy(bare_app.executable(), tmp_path / "app")
        (tmp_path / "start.sh").write_text("./app\n")
    for language, text in examples(page):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / name[1]).write_text(text)
        if language == "python" and name:
            pass  # a command below runs it
        elif language == "python":
            processes.script(text, **options)
        elif language == "yaml" and "\njobs:" in text:
            run_as_ci_would(yaml.safe_load(text), runtime, tmp_path)
        elif language == "yaml":
            processes.holopool("check", name[1], **options)
        else:
            for line in re.findall(r"^holopool (.*)", text, re.M):
                code = int(line.endswith("# exits 1"))
                run = processes.holopool(*shlex.split(line, comments=True), code=code, **options)
                said += run.stdout + run.stderr if code or page.name == "start.md" else ""
            for line in re.findall(r"^pytest (.*)", text, re.M):
                assert (
                    " passed" in processes.python("-m", "pytest", *line.split(), **options).stdout
                )
        if language == "text" and said:
            assert words_in(text) in words_in(said)


def words_in(text):
    return " ".join(text.replace("─", "").split())


def run_as_ci_would(workflow, runtime, folder):
    variables, summary = processes.environment(runtime), folder / "summary.md"
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    variables["GITHUB_STEP_SUMMARY"] = str(summary)
    (job,) = workflow["jobs"].values()
    for command in (step.get("run", "") for step in job["steps"]):
        if command.startswith("holopool"):
            subprocess.run(["bash", "-ec", command], cwd=folder, env=variables, check=True)
    assert "Nothing grew" in summary.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module", RELEASED, ids=lambda module: module.__name__)
def test_the_public_names_stay(module):
    others = set(stock.__all__) if module is resources else set()
    assert sorted(module.__all__) == sorted({*RELEASED[module].split(), *others})


def test_the_other_names_of_holoscans_resources_are_its_own():
    names = {name for name in dir(stock) if not name.startswith("_")}
    others = names - set(RELEASED[resources].split())
    assert {"CudaStreamPool", "MemoryStorageType"} < others
    assert all(getattr(resources, name) is getattr(stock, name) for name in others)


def words_in_code(*names):
    text = "".join((ROOT / "docs" / name).read_text() for name in names)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", text))))


def test_every_public_name_is_documented():
    classes = [allocator.Allocator, holopool.Pool, PooledResource, operators.Tick]
    names = {name for each in classes for name in vars(each)} | set(dir(holopool.Buffer))
    names |= set(vars(operators.PooledOperator)) - {"compute"}
    names |= {*holopool.Stats.__annotations__, *" ".join(RELEASED.values()).split()}
    public = {name for name in names if not name.startswith("_")}
    public |= {
        it
        for it, value in vars(prometheus).items()
        if getattr(value, "__module__", "") == prometheus.__name__
    }
    assert {it for it in public if it[0] != "_"} - words_in_code("api.md") == set()


def test_every_key_is_documented():
    keys = {key for schema in schemas.SCHEMAS.values() for key in schema.readers()}
    assert keys - words_in_code("configuration.md") == set()
