"""Builds holopool._core from a copy of the tree, for pytest's --core."""

import sys
from pathlib import Path

from gpu_kit.pack import copy_source
from simulator import build
from support.processes import ROOT


def copy_of_the_tree(folder):
    copy_source(Path(folder))
    return Path(folder)


def core(tree, *settings):
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--target", tree / "installed")
    build.run(*pip, *settings, tree)
    return next(tree.glob("installed/holopool/_core.*.so"))


def engine_tests(core_path):
    """The command. The stress run has its own build of the engine."""
    options = ("-q", "-x", f"--core={core_path}", "--ignore", ROOT / "tests/engine/test_stress.py")
    return [sys.executable, "-m", "pytest", *options]
