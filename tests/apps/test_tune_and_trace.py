"""`tune`, `run --trace`, `report`, `replay` and the Prometheus collector."""

import json
from html.parser import HTMLParser

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from holopool._cli import main
from holopool._trace.reader import Trace
from holopool.prometheus import PoolCollector
from support.allocators import MB, resource
from support.processes import RUNTIMES, SCRIPTS, TESTS, holopool, python

APP = SCRIPTS / "tune_and_trace/app.py"
TOO_SMALL = (
    "'a: b': {device_memory_max_size: 1MB, dev_id: 0}\nblocks: {block_size: 64, num_blocks: 1}\n"
)
AMPLE = "'a: b': {device_memory_max_size: 64MB}\nblocks: {block_size: 8000, num_blocks: 9}\n"
VERSION_1 = TESTS / "data/version1.trace"


@pytest.fixture
def app(tmp_path):
    (tmp_path / "small.yaml").write_text(TOO_SMALL)
    (tmp_path / "ample.yaml").write_text(AMPLE)
    return APP


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_tuned_config_runs_where_the_first_did_not(app, tmp_path, runtime):
    small, tuned = tmp_path / "small.yaml", tmp_path / "tuned.yaml"
    holopool("run", app, small, 200, 3, runtime=runtime, code=1)
    result = holopool("tune", "--json", "--output", tuned, app, small, 200, 3, runtime=runtime)
    frames, blocks = json.loads(result.stdout)["pools"]
    assert (frames["configured"], frames["peak_in_use"]) == (MB, 4 * MB)
    assert frames["peak_reserved"] < frames["suggested"] <= 1.25 * frames["peak_reserved"]
    assert not any(
        "short" in note or "growing" in note for note in frames["notes"] + blocks["notes"]
    )

    sections = yaml.safe_load(tuned.read_text())
    assert sections["blocks"] == {"block_size": "5000B", "num_blocks": 3, "on_exhausted": "wait"}
    assert (sections["a: b"]["dev_id"], small.read_text()) == (0, TOO_SMALL)
    holopool("run", app, tuned, 200, 3, runtime=runtime)


def test_tune_says_when_the_run_was_short_or_growing(app, tmp_path):
    output = holopool("tune", "--headroom", "100%", app, tmp_path / "small.yaml", 8, 99).stdout
    assert "frames: It was still growing" in output
    assert "frames and blocks: The run was too short" in output
    assert "device_memory_max_size: 16MB" in output


def test_no_command_overwrites_a_users_file(app, tmp_path, command):
    config = tmp_path / "small.yaml"
    for arguments in (
        ("tune", "--output", config, app),
        ("run", "--trace", config, app),
        ("report", "--output", config, VERSION_1),
    ):
        assert "did not write it" in command(*arguments, code=2)
    assert config.read_text() == TOO_SMALL


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_a_traced_run_is_reported_and_replayed(app, tmp_path, command):
    trace, small = tmp_path / "run.trace", tmp_path / "small.yaml"
    holopool("run", "--trace", trace, app, tmp_path / "ample.yaml", 100, 3, runtime="simulated")

    report = command("report", "--json", trace)
    figures = [(pool["pool"], pool["allocations"], pool["peak_in_use"]) for pool in report["pools"]]
    assert (figures, report["caveat"]) == ([("frames", 100, 4 * MB), ("blocks", 200, 16384)], None)
    page = Page(tmp_path / "run.trace.html")
    assert "svg" in page.tags
    assert "script" not in page.tags
    assert "<script>$x$" in page.text
    assert all(link.startswith("#") for link in page.links)

    replay = command("replay", "--json", trace, "--config", small, code=1)
    assert "Held by '<script>$x$'" in replay["pools"][0]["first_failure"]
    assert "block size is only 64" in replay["pools"][1]["first_failure"]
    small.write_text(report["yaml"])
    assert "would have fitted" in command("replay", trace, "--config", small)
    small.write_text("other: {}")
    assert "add one of 'a: b', 'blocks'" in command("replay", trace, "--config", small, code=2)


def test_a_trace_is_bounded(app, tmp_path):
    trace = tmp_path / "run.trace"
    holopool("run", "--trace", trace, "--trace-limit", "8KB", app, tmp_path / "ample.yaml", 500, 1)
    assert trace.stat().st_size == 8192
    assert "size limit" in Trace(trace).caveat


def test_a_trace_survives_a_crash(tmp_path, command):
    app = SCRIPTS / "tune_and_trace/trace_survives_crash.py"
    trace = tmp_path / "run.trace"
    holopool("run", "--trace", trace, app, code=-9)
    report = command("report", "--json", trace)
    assert (report["pools"][0]["failures"], "cut off" in report["caveat"]) == (1, True)


def test_a_version_1_trace_opens_whole():
    trace = Trace(VERSION_1)
    assert (trace.events, trace.caveat) == (73, None)
    assert [heap.name for heap in trace.heaps.values()] == ["frames", "blocks"]


@pytest.mark.parametrize("tail", [b"", bytes(100)])
def test_a_trace_cut_anywhere_opens(tmp_path, tail):
    data, path = VERSION_1.read_bytes(), tmp_path / "cut.trace"
    for length in range(32, len(data) - 32, 53):
        path.write_bytes(data[:length] + tail)
        assert "cut off" in Trace(path).caveat


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "not a holopool trace"),
        (lambda data: b"PK\3\4" + data, "not a holopool trace"),
        (lambda data: data[:16] + b"\2" + data[17:], "upgrade holopool"),
        (lambda data: data[:-64] + b"\xff" * 32 + data[-32:], "is damaged"),
        (lambda data: data.replace(b'"heap"', b"'heap'"), "is damaged"),
    ],
)
@pytest.mark.parametrize("name", ["report", "replay"])
def test_a_damaged_or_foreign_trace_is_refused(tmp_path, command, damage, words, name):
    (tmp_path / "bad.trace").write_bytes(damage(VERSION_1.read_bytes()))
    assert words in command(name, tmp_path / "bad.trace", code=2)


@pytest.mark.parametrize("name", ["demo", "run", "check", "tune", "report", "replay"])
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit) as exit:
        main([name, "--help"])
    assert (exit.value.code, "--json" in capsys.readouterr().out) == (0, True)


def test_the_engine_and_the_offline_commands_need_no_holoscan():
    modules = "holopool._cli, holopool._memory.pool, holopool._report.page"
    source = f"import sys, {modules}; print('holoscan' in sys.modules)"
    assert python("-c", source).stdout == "False\n"


def test_metrics_keep_names_as_text(sim):
    pool, name = resource(), '<script>a: b"}\n\\'
    held, registry = pool.share(name).empty(MB), CollectorRegistry()
    registry.register(PoolCollector(pool))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["holopool_held_bytes"].labels == {
        "pool": "pool",
        "memory": "device",
        "holder": name,
    }
    assert samples["holopool_in_use_bytes"].value == held.nbytes
    assert samples["holopool_allocations_total"].value == 1


def test_tune_follows_an_app_onto_a_thread_and_not_into_another_folder(tmp_path):
    app = SCRIPTS / "tune_and_trace/tune_follows_app_onto_thread.py"
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/out.yaml").write_text("mine")
    holopool("tune", "--output", "out.yaml", app, cwd=tmp_path)
    assert list(yaml.safe_load((tmp_path / "out.yaml").read_text())) == ["late"]
    assert (tmp_path / "sub/out.yaml").read_text() == "mine"


def test_tune_says_what_the_code_overrides(tmp_path):
    app = SCRIPTS / "tune_and_trace/tune_says_what_code_overrides.py"
    (tmp_path / "app.yaml").write_text("pool: {device_memory_max_size: 64MB}")
    result = holopool("tune", app, tmp_path / "app.yaml")
    assert "The code sets device_memory_initial_size: change" in result.stdout


def test_a_trace_has_what_came_before_a_stall_and_a_crash(tmp_path, command):
    app = SCRIPTS / "tune_and_trace/trace_has_what_came_before.py"
    trace = tmp_path / "run.trace"
    holopool("run", "--trace", trace, app, trace, code=9)
    assert command("replay", "--json", trace)["pools"][0]["peak_in_use"] == MB


def test_a_trace_with_no_allocator_does_not_fit(tmp_path, command):
    trace = tmp_path / "run.trace"
    (tmp_path / "app.py").touch()
    holopool("run", "--trace", trace, tmp_path / "app.py")
    assert "nothing to replay" in command("replay", trace, code=2)


def test_replay_keeps_a_key_that_the_code_overrides(tmp_path, command):
    config, trace = tmp_path / "app.yaml", tmp_path / "run.trace"
    config.write_text("pool: {device_memory_initial_size: 0B, device_memory_max_size: 1KB}")
    holopool("run", "--trace", trace, SCRIPTS / "tune_and_trace/code_overrides_the_cap.py", config)
    config.write_text("pool: {device_memory_initial_size: 0B}")
    assert command("replay", "--json", trace, "--config", config)["pools"][0]["limit"] == 8 * MB
