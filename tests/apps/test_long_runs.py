"""For a system that runs for weeks: served metrics, and a trace of the latest events."""

import socket

import pytest

from holopool._trace.reader import Trace
from support.allocators import KB, MB
from support.processes import holopool, script
from support.sizing import results

SCRAPES_ITSELF = """
import sys, time, urllib.request
from holopool.resources import BlockMemoryPool
from holoscan.core import Application

app = Application(["app"])
small = BlockMemoryPool(app, 2, 65536, 2, name="pool")
large = BlockMemoryPool(app, 2, 2**20, 2, name="pool")
held, text = [small.empty(512), large.empty(2**20)], ""
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
while text.count("holopool_held_bytes{") < 2:
    time.sleep(0.05)
    text = direct.open(f"http://127.0.0.1:{PORT}/metrics").read().decode()
print(text, open("/proc/net/tcp").read())
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("way", ["run", "install"])
def test_metrics_are_served_on_loopback(port, way):
    source = f"PORT = {port}{SCRAPES_ITSELF}"
    if way == "run":
        text = holopool("run", "--budget", "4MB", "--metrics-port", port, "-c", source).stdout
    else:
        text = script(
            f"import holopool; holopool.install(budget='4MB', metrics_port={port})\n{source}"
        ).stdout
    line = 8 + (way == "install")
    assert f'holopool_in_use_bytes{{memory="system",pool="pool (<string>:{line - 1})"}} 512' in text
    assert f'made_at="<string>:{line}",name="pool"' in text
    assert "holopool_budget_limit_bytes{" in text
    assert f"0100007F:{port:04X} 00000000:0000 0A" in text  # listening


def test_a_port_that_is_taken_or_wrong_is_refused_before_the_app_starts():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for where, words in ((f"127.0.0.1:{port}", "choose another"), ("99999", "from 1 to 65535")):
            refused = holopool("run", "--metrics-port", where, "-c", "print(1)", code=2)
            assert (refused.stdout, words in refused.stderr) == ("", True)


DAY_NINE = """
import os, sys
from holopool.resources import MemoryManager

memory = MemoryManager(name="frames", max_memory="4MB")
from_the_start = memory.share("model").empty("2MB")
for _ in range(50_000):
    memory.empty(1000)
late = memory.share("tracker").empty("1MB")
try:
    memory.empty("2MB")
finally:
    if sys.argv[1] == "killed":
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(("ending", "code"), [("raises", 1), ("killed", -9)])
def test_the_latest_events_explain_a_late_failure(tmp_path, ending, code):
    trace = tmp_path / "run.trace"
    holopool("run", "--trace", trace, "--trace-last", "16KB", "-c", DAY_NINE, ending, code=code)
    assert 7 * KB < trace.stat().st_size <= 16 * KB
    assert ending == "killed" or list(tmp_path.iterdir()) == [trace]
    assert "keeps the latest events" in Trace(trace).caveat
    (pool,) = results("replay", trace, code=1)["pools"]
    assert "Held by 'model' (2 MB in 1 buffer), 'tracker' (1 MB" in pool["first_failure"]
    report = results("report", trace)
    assert (report["pools"][0]["failures"], report["sizes"][0]["peak_in_use"]) == (1, 5 * MB)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--trace-last", "1MB"], "has no trace to keep"),
        (["--trace", "t", "--trace-last", "1KB"], "at least"),
        (["--trace", "mine", "--trace-last", "1MB"], "mine.next exists, and holopool did not"),
    ],
)
def test_a_wrong_ring_is_refused(tmp_path, options, words):
    (tmp_path / "mine.next").write_text("mine")
    assert words in holopool("run", *options, "-c", "pass", code=2, cwd=tmp_path).stderr


def test_the_ring_goes_on_after_its_spare_file_is_deleted(tmp_path):
    loop = "for _ in range(50_000):\n"
    deleting = loop + "    _ < 25_000 and Path('t.next').unlink(missing_ok=True)\n"
    source = "from pathlib import Path" + DAY_NINE.replace(loop, deleting)
    holopool("run", "--trace", "t", "--trace-last", "16KB", "-c", source, "", code=1, cwd=tmp_path)
    assert results("replay", tmp_path / "t", code=1)["pools"][0]["failures"] == 1
