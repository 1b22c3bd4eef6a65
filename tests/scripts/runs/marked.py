"""An operator draws on a 2 MB frame that another also has. The argument says how the app starts."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading

import numpy as np

from holoscan.conditions import CountCondition
from holoscan.core import Application, Fragment, Tracker
from holoscan.decorator import create_op
from holoscan.schedulers import GreedyScheduler


@create_op(outputs="out")
def camera():
    return np.zeros((1080, 1920), "uint8")


@create_op(inputs="frame")
def overlay(frame):
    if "empties the folder" in sys.argv:
        for entry in os.scandir(tempfile.gettempdir()):
            shutil.rmtree(entry.path) if entry.is_dir() else os.remove(entry.path)
    if "is killed" in sys.argv:
        os.kill(os.getpid(), 9)
    if "fixed" not in sys.argv:
        frame[10] = 255


@create_op(inputs="frame")
def recorder(frame):
    pass


def compose(fragment):
    source = camera(fragment, CountCondition(fragment, 5), name="camera")
    fragment.add_flow(source, overlay(fragment, name="overlay"))
    fragment.add_flow(source, recorder(fragment, name="recorder"))


def in_a_tracker(app):
    with Tracker(app):
        app.run()


def on_a_thread(app):
    (thread := threading.Thread(target=app.run)).start()
    thread.join()


def as_a_fragment():
    whole = Application(["app"])
    part = type("Part", (Fragment,), {"compose": compose})(whole, "part")
    part.scheduler(GreedyScheduler(part))
    whole.add_fragment(part)
    whole.run()


def in_a_child(*arguments, **options):
    subprocess.run([sys.executable, __file__, "plain", *arguments], **options)


app = type("App", (Application,), {"compose": compose})(["app"])
without_ours = {name: value for name, value in os.environ.items() if name != "HOLOPOOL_RUN"}
{
    "plain": app.run,
    "in a tracker": lambda: in_a_tracker(app),
    "composed first": lambda: (app.compose_graph(), app.run()),
    "through the base class": lambda: Application.__base__.run(app),
    "async": lambda: app.run_async().result(),
    "on a thread": lambda: on_a_thread(app),
    "as a fragment": as_a_fragment,
    "in a child": lambda: in_a_child(*sys.argv[2:]),
    "in a child with its own environment": lambda: in_a_child(env=without_ours),
}[sys.argv[1]]()
