"""`run` and `tune` start what `python` starts, and their results outlast the app."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import zipapp

import pytest

from holopool._trace.reader import Trace
from support.processes import SCRIPTS, environment, holopool, private_network, python

ENDINGS = SCRIPTS / "libraries/endings.py"
SHOW = """
import signal, sys, threading
main = sys.modules["__main__"]
print(sys.path, sys.argv, sys.flags, sorted(vars(main)))
print(main.__package__, threading.enumerate()[1:])
print(getattr(main, "__file__", 0), main.__spec__ and main.__spec__.name, "numpy" in sys.modules)
print([signal.getsignal(each) for each in range(1, 32)], signal.pthread_sigmask(0, []))
sys.exit(7)
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["package/app.py", "-m", "--json", "--t", ""],
        ["-m", "package.app", "-x"],
        ["-mpackage"],
        ["package", "a"],
        ["package.pyz"],
        ["-u", "-X", "dev", "-c", SHOW, "b"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_it_starts_as_python_would(tmp_path, arguments):
    (tmp_path / "package").mkdir()
    for name in ("app.py", "__main__.py"):
        (tmp_path / "package" / name).write_text(SHOW)
    zipapp.create_archive(tmp_path / "package")
    expected = python(*arguments, cwd=tmp_path, code=7).stdout
    for command in ("run", "tune"):
        assert holopool(command, *arguments, cwd=tmp_path, code=7).stdout == expected


def test_pythons_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("marker = 5")
    source = "import sitecustomize; print(sitecustomize.marker)"
    assert holopool("run", "-c", source, PYTHONPATH=str(tmp_path)).stdout == "5\n"


@pytest.mark.parametrize(
    ("arguments", "words"), [(["-W", "error", "-I", "a.py"], "hides"), (["no.py"], "cannot read")]
)
def test_what_cannot_be_served_is_refused(arguments, words):
    assert words in holopool("run", *arguments, code=2).stderr


def frames_by_operator(result):
    pools = json.loads(result.stdout)["pools"]
    return {name: held["allocations"] for pool in pools for name, held in pool["holders"].items()}


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        *(("exit", 3), ("raise", 1), ("_exit", 4), ("kill", -9), ("atexit", 0), ("fork", 0)),
        *(("dropped pools", 0), ("replaced stdout", 0), ("closed stdout", 0)),
    ],
)
def test_the_result_is_whole_however_the_app_ends(ending, code):
    result = holopool("run", "--json", ENDINGS, ending, code=code)
    assert frames_by_operator(result)["work"] == 5
    report = json.loads(result.stdout)
    assert (report["exit_code"], report["complete"]) == (abs(code) + 128 * (code < 0), code >= 0)


def test_every_run_of_an_app_is_served():
    assert frames_by_operator(holopool("run", "--json", ENDINGS, "second run"))["again"] == 10


@pytest.mark.parametrize(
    "build",
    [
        "app = Application(); add(app)",
        "app = Application(); app.compose = lambda: add(app)",
        "app = type('A', (Application,), {'compose': lambda self, n=5: add(self, n)})()",
    ],
)
def test_an_app_is_served_however_it_is_composed(build):
    source = f"""if True:
        import numpy as np
        from support.stock import stage
        from holoscan.conditions import CountCondition
        from holoscan.core import Application

        def add(app, n=5):
            count, work = CountCondition(app, n), lambda: np.empty(2**20)
            app.add_operator(stage(app, "work", work, count, inputs=(), sends=False))

        {build}
        before = vars(app).get("compose")
        app.run_async().result()
        assert vars(app).get("compose") is before
    """
    assert frames_by_operator(holopool("run", "--json", "-c", source)) == {"work": 5}


def test_tune_has_a_result_after_a_bare_exit():
    source = (
        "import os; from holopool.resources import MemoryManager as M; M().empty(9); os._exit(0)"
    )
    assert json.loads(holopool("tune", "--json", "-c", source).stdout)["pools"][0]["peak_in_use"]


@pytest.mark.parametrize("kind", ["spawned child", "forked child"])
def test_a_child_is_served_too(tmp_path, kind):
    result = holopool("run", "--json", "--trace", tmp_path / "t", ENDINGS, kind)
    assert frames_by_operator(result) == {"work": 5, "child": 5}
    assert [Trace(path).caveat for path in tmp_path.iterdir()] == [None, None]


def test_a_distributed_app_is_served_and_ucx_is_left_alone():
    if (prefix := private_network()) is None:
        pytest.skip("no private network namespace can be made here: it needs unshare and ip")
    result = holopool(
        "run",
        "--json",
        "-m",
        "holopool.apps.distributed",
        "--listen-on-every-interface",
        prefix=prefix,
    )
    assert "received 50 frames" in result.stderr
    assert frames_by_operator(result)["camera"] == 50
    assert "C++" not in [pool["library"] for pool in json.loads(result.stdout)["pools"]]


def test_a_trace_is_never_written_into_the_apps_file(tmp_path):
    trace, own = tmp_path / "run.trace", tmp_path / "own.txt"
    result = holopool("run", "--json", "--trace", trace, ENDINGS, "closed files", own)
    assert (own.read_text(), frames_by_operator(result)) == ("mine", {"work": 5, "later": 5})
    assert Trace(trace).caveat is None


COUNTS_SIGNALS = """
import os, signal, sys, time
if sys.argv[1] == "True":
    os.setpgrp()
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), print(flush=True)))
print(flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
print(len(seen), flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize(
    ("send", "leaves"), [(os.kill, False), (os.killpg, False), (os.killpg, True)]
)
def test_a_signal_reaches_the_app_once_and_its_death_is_passed_on(send, leaves):
    command = [sys.executable, "-m", "holopool", "run", "-c", COUNTS_SIGNALS, str(leaves)]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    variables = environment() | {"OPENBLAS_NUM_THREADS": "2"}  # its threads may take a signal
    with subprocess.Popen(command, env=variables, cwd=SCRIPTS, **options) as launcher:
        launcher.stdout.readline()
        send(launcher.pid, signal.SIGINT)
        assert [launcher.stdout.readline() for _ in range(2)] == ["\n", "1\n"]
        send(launcher.pid, signal.SIGTERM)
        assert launcher.wait(30) == -signal.SIGTERM


PRINTS_SIGNALS = """
import signal, sys
wanted = {int(each) for each in sys.argv[1:]}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(flush=True)
for _ in wanted:
    print(int(signal.sigwait(wanted)), flush=True)
"""


def launch(*arguments, **variables):
    command = [sys.executable, "-m", "holopool", "run", "-c", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": SCRIPTS}
    return subprocess.Popen(command, env=environment() | variables, **options)


def test_the_app_gets_every_signal_that_can_be_passed_on():
    uncatchable = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
    numbers = sorted(map(int, signal.valid_signals() - uncatchable))
    with launch(PRINTS_SIGNALS, *numbers) as launcher:
        launcher.stdout.readline()
        for number in numbers:
            launcher.send_signal(number)
            assert launcher.stdout.readline() == f"{number}\n"
        assert launcher.wait(30) == 0


def test_the_launcher_stops_and_goes_on_with_the_app():
    source = """if True:
        import os, signal, time
        signal.signal(signal.SIGTSTP, lambda *_: os.kill(os.getpid(), signal.SIGSTOP))
        signal.signal(signal.SIGCONT, lambda *_: os._exit(5))
        print(flush=True)
        time.sleep(60)
    """
    with launch(source) as launcher:
        launcher.stdout.readline()
        launcher.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(launcher.pid, os.WUNTRACED)[1])
        launcher.send_signal(signal.SIGCONT)
        assert launcher.wait(30) == 5


NOTIFIES = """
import os, socket
print(os.environ["WATCHDOG_PID"] == os.environ["LISTEN_PID"] == str(os.getpid()))
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
    client.connect(os.environ["NOTIFY_SOCKET"].replace("@", "\\0", 1))
    client.send(b"READY=1")
    socket.send_fds(client, [b"FDSTORE=1"], [os.open(os.devnull, os.O_RDONLY)])
"""


def test_systemd_hears_the_app_from_the_process_that_it_started(tmp_path):
    as_systemd_would = 'WATCHDOG_PID=$$ LISTEN_PID=$$ exec "$@"'
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(tmp_path / "notify"))
        systemd.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        prefix = ["sh", "-c", f"echo $$; {as_systemd_would}", "sh"]
        run = holopool("run", "-c", NOTIFIES, prefix=prefix, NOTIFY_SOCKET=path)
        main_process, is_marked_for_the_app = run.stdout.split()
        heard = [systemd.recvmsg(64, 256, socket.MSG_DONTWAIT)[:2] for _ in range(2)]
    assert is_marked_for_the_app == "True"
    assert [(text, len(extras)) for text, extras in heard] == [(b"READY=1", 1), (b"FDSTORE=1", 2)]
    senders = {struct.unpack("iII", extras[0][2])[0] for _, extras in heard}
    assert senders == {int(main_process)}
    os.close(struct.unpack("i", heard[1][1][1][2])[0])


def test_the_exit_code_is_passed_on_where_sigchld_is_ignored():
    source = "import signal, sys; print(signal.getsignal(signal.SIGCHLD).name); sys.exit(3)"
    ignoring = ["bash", "-c", 'trap "" CHLD; exec "$@"', "bash"]
    assert holopool("run", "-c", source, prefix=ignoring, code=3).stdout == "SIG_IGN\n"
